"""The bridge's end of `dingbridge ask`: starting the turn, and telling how it went."""

import asyncio
from contextlib import suppress
from typing import Self

from pydantic import ValidationError, model_validator

from bridge.app.admin_client import AdminError
from bridge.app.hooks import message_id_for
from bridge.app.sending import AddressedRequest, BadRequest, SentFile
from bridge.channel.host import NotRecorded
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.triggers.starting import Data, Task, Triggers
from bridge.channel.triggers.texts import say
from bridge.channel.watchers import Watchers
from bridge.model import Json, Outcome, Trigger, turn_reference
from bridge.settings import Id, Ids
from bridge.store.store import Store
from bridge.store.triggers import Run

_SENDER = "ask:shell"
_LONGEST_TEXT = 100_000


class AskRequest(AddressedRequest):
    agent: Id | None = None
    mention: Ids = ()
    key: Id | None = None
    text: str = ""
    data: str = ""
    files: tuple[SentFile, ...] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.mention and not self.group:
            raise ValueError("people can be mentioned only in a group")
        if not (self.text or self.data or self.files):
            raise ValueError("give some text or a file")
        if len(self.text) > _LONGEST_TEXT:
            raise ValueError(f"the text is over {_LONGEST_TEXT} characters; give it as a file")
        return self


class Asker:
    def __init__(
        self, triggers: Triggers, store: Store, channels: Channels, watchers: Watchers, settings: CurrentSettings
    ) -> None:
        self._triggers = triggers
        self._store = store
        self._channels = channels
        self._watchers = watchers
        self._settings = settings
        self._recording = asyncio.Lock()

    async def ask(self, body: bytes) -> Json:
        """Returns once the turn is recorded. Its `id` is for `result`."""
        request = await asyncio.to_thread(_parse, body)
        channel = self._channel_for(request.channel)
        offered = self._channels.settings(channel).agents_in(request.group or "")
        if request.agent and request.agent not in offered:
            raise BadRequest(f"agent: name one of those that this chat offers: {', '.join(offered)}")
        trigger = Trigger(
            "ask", say(self._settings().language, "ask"), mentions=request.mention, agent=request.agent or ""
        )
        data = Data(request.data, [(file.name, file.base64) for file in request.files])
        task = Task(_SENDER, trigger, channel, request.user, request.group, request.text, data)
        key = request.key and f"{channel} {request.user} {request.group} {request.key}"
        async with self._recording:
            message_id, earlier = await self._triggers.earlier_run(message_id_for(_SENDER, key))
            try:
                intake = None if earlier else await self._triggers.start(message_id, task)
            except NotRecorded as error:
                raise AdminError(f"it could not be recorded: {error}") from None
        if intake and intake.reason:
            raise AdminError(f"that chat takes no more messages now ({intake.reason})")
        return await self.result(message_id, 0)

    async def result(self, message_id: str, longest_wait: float) -> Json:
        """Waits for the turn to end and its replies to be out, but only that long."""
        if (run := await self._run(message_id)) and longest_wait:
            with self._watchers.watch(run.conversation_id) as changed, suppress(TimeoutError):
                async with asyncio.timeout(longest_wait):
                    while (run := await self._run(message_id)) and (run.is_unfinished or run.is_being_sent):
                        await changed.wait()
                        await asyncio.sleep(0.05)  # Each piece of a streamed answer is a change.
                        changed.clear()
        result = {"id": message_id, "state": "pending", "outcome": "", "answer": "", "delivery": "pending"}
        if not run or not run.turn_id:
            return result | {"reference": "", "state": Outcome.DELETED.state, "outcome": Outcome.DELETED}
        if not run.is_unfinished and (turn := await self._store.history.turn(run.conversation_id, run.turn_id)):
            delivery = "undeliverable" if run.is_undeliverable else "pending" if run.is_being_sent else "sent"
            result |= {"state": turn.state, "outcome": turn.outcome, "answer": turn.answer, "delivery": delivery}
        return result | {"reference": turn_reference(run.turn_id)}

    async def _run(self, message_id: str) -> Run | None:
        return (await self._store.triggers.runs([message_id]))[0]

    def _channel_for(self, name: str | None) -> str:
        """A channel with no account on a platform, such as the browser's, is used only if it is named."""
        running = self._channels.enabled
        meant = [each for each in running if each == name or (not name and running[each].settings.identity)]
        if len(meant) != 1:
            raise BadRequest(f"channel: name one of those that are running: {', '.join(running)}")
        return meant[0]


def _parse(body: bytes) -> AskRequest:
    try:
        return AskRequest.model_validate_json(body)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise BadRequest(": ".join([*map(str, error["loc"][:1]), error["msg"].removeprefix("Value error, ")])) from None
