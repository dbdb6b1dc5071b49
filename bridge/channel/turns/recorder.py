"""The commits in a turn's life, each together with the replies that go with it."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import structlog

from bridge.channel.fetching.downloads import Downloads
from bridge.channel.outbox.delivery import Delivery, PendingReply
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.watchers import Watchers
from bridge.model import Outcome, Reply, StoreError, conversation_key, turn_reference
from bridge.records import Step
from bridge.store.records import SessionRecord, Turn
from bridge.store.turns import UNSTORED, Ending, Turns
from bridge.tasks import report_failure
from bridge.texts import local_time

log = structlog.get_logger()


def log_fields(turn: Turn) -> dict[str, str]:
    return {
        "channel": turn.conversation.channel,
        "conversation": conversation_key(turn.conversation.id),
        "turn": turn_reference(turn.id),
        "message_id": turn.asked_by.envelope.message_id,
    }


class TurnRecorder:
    def __init__(
        self,
        turns: Turns,
        downloads: Downloads,
        delivery: Delivery,
        channels: Channels,
        watchers: Watchers,
        settings: CurrentSettings,
    ) -> None:
        self._turns = turns
        self._downloads = downloads
        self._delivery = delivery
        self._channels = channels
        self._watchers = watchers
        self._settings = settings

    def asker(self, turn: Turn) -> Addressee:
        return Addressee.of(self._channels[turn.conversation.channel], turn.asked_by.envelope, turn.id)

    def notice_ending(self, turn: Turn, outcome: Outcome, **values: object) -> Ending:
        """An ending whose only reply is the notice that explains it."""
        if outcome in (Outcome.REPLACED, Outcome.DELETED, Outcome.POSTPONED):
            return Ending(outcome, turn.draft)
        settings = self._settings()
        key = "stop.background" if turn.origin == "agent" and outcome is Outcome.STOPPED else f"end.{outcome}"
        text = settings.say(key, time=local_time(turn.queued_at), **values)
        if trigger := turn.asked_by.envelope.trigger:
            text = f"{trigger.label}\n{text}"
        return Ending(outcome, turn.draft, replies=self.asker(turn).notice(settings.cite(text, turn.id)))

    async def tell(self, turn: Turn, key: str, **values: object) -> None:
        notice = self.asker(turn).notice(self._settings().say(key, **values))
        await self.post(turn, notice)

    async def tell_of_waiting(self, turn: Turn) -> None:
        """Nobody in the chat is waiting for a schedule or a hook, and it may have nothing to report."""
        if not turn.asked_by.envelope.trigger:
            await self.tell(turn, "waiting")

    async def post(self, turn: Turn, replies: Sequence[Reply]) -> list[PendingReply]:
        """Shielded, since a reply that is stored but not queued would come out only after the next restart."""
        return await asyncio.shield(self._delivery.post(turn.conversation.channel, turn.conversation.id, replies))

    @asynccontextmanager
    async def marked_as_preparing(self, turn: Turn) -> AsyncIterator[None]:
        """If building a recovered turn's prompt kills the process, this mark keeps the next start from trying again."""
        if turn.is_recovered:
            await self._turns.set_preparing(turn.id, True)
        try:
            yield
        finally:
            if turn.is_recovered:
                await self._turns.set_preparing(turn.id, False)

    async def start(
        self, turn: Turn, session: SessionRecord, steps: Sequence[Step], notices: Sequence[Reply]
    ) -> int | None:
        """Stores the turn as running, after which it is never sent again unasked. Returns the id of its session."""
        started = self._turns.start(turn, session, steps, notices)
        # Sent from the callback, so that a stop during the commit cannot strand them in the store.
        started.add_done_callback(lambda done: done.exception() or self._delivery.send(done.result()[1]))
        session_id, _ = await asyncio.shield(started)
        if self._turns.has_lost_lease:  # This node was paused after the commit.
            raise StoreError("this node has lost its lease")
        self._watchers.stored(turn.conversation.id)
        return session_id

    async def accepted(self, turn: Turn, handle: str) -> None:
        with suppress(StoreError):  # The handle matters only if the bridge restarts during this turn.
            await self._turns.set_handle(turn.id, handle)

    async def save_draft(self, turn: Turn, text: str) -> None:
        with suppress(StoreError):
            await self._turns.set_draft(turn.id, text)

    def streamed(self, turn: Turn) -> None:
        self._watchers.streamed(turn.conversation.id)

    async def end(self, turn: Turn, ending: Ending) -> list[PendingReply]:
        """The replies are sent even if the store refuses them."""
        conversation = turn.conversation
        milliseconds = round((time.monotonic() - turn.waiting_since) * 1000)
        for record in turn.attachments:
            if record.file or record.problem:  # Whoever reads the ended turn must find what it was answered from.
                await self._downloads.until_stored(record)
        try:
            if turn.id == UNSTORED:
                replies = await self.post(turn, ending.replies)
            else:
                replies = self._delivery.send(await self._turns.end(turn, ending))
        except Exception as error:
            if isinstance(error, StoreError):
                log.error("store.failed", detail=str(error))
            else:
                report_failure(error)
            replies = self._delivery.send_unstored(conversation.channel, conversation.id, ending.replies)
        log.info("turn.ended", state=ending.outcome.state.value, outcome=ending.outcome.value, ms=milliseconds)
        self._watchers.stored(conversation.id)
        return replies
