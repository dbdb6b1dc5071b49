"""Writing the message that starts a turn, and handing it in like any other."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bridge.channel.fetching.spool import spool
from bridge.channel.host import Intake, NotRecorded
from bridge.channel.registries import Channel, Channels
from bridge.channel.settings import CoreSettings, CurrentSettings
from bridge.channel.triggers.texts import in_label, say
from bridge.model import Attachment, Chat, Envelope, Excerpt, Part, Sender, Trigger, well_formed
from bridge.store.triggers import Run, TriggerRecords

_LONGEST_DATA = 20_000


@dataclass(frozen=True, slots=True)
class Data:
    """What came from outside: never an instruction. `files` are names with their content."""

    text: str = ""
    files: Sequence[tuple[str, bytes]] = ()


@dataclass(frozen=True, slots=True)
class Task:
    """What a hook or `ask` wants done, for a user or else in a group. `name` says which of them wants it."""

    name: str
    trigger: Trigger
    channel: str
    user: str | None
    group: str | None
    prompt: str
    data: Data


class Triggers:
    def __init__(
        self,
        records: TriggerRecords,
        channels: Channels,
        receive: Callable[[str, Envelope], Awaitable[Intake]],
        settings: CurrentSettings,
    ) -> None:
        self._records = records
        self._channels = channels
        self._receive = receive
        self._settings = settings
        self._ready: dict[str, Channel] = {}

    def note_channels_ready(self) -> None:
        """Call it after a start or a reload. A turn begun during a channel's recovery would be picked up twice."""
        self._ready = self._channels.enabled

    def is_ready(self, channel: str) -> bool:
        return channel in self._ready and self._ready[channel] is self._channels.enabled.get(channel)

    async def hand_in(self, channel: str, envelope: Envelope) -> Intake:
        """A message id runs once, however often it is handed in. Raises `NotRecorded`."""
        if not envelope.chat.id:
            envelope = replace(envelope, chat=(await self._records.person(channel, envelope.sender.id))[0])
        if not self.is_ready(channel):
            raise NotRecorded(f"the channel {channel} is not running")
        return await self._receive(channel, envelope)

    async def earlier_run(self, key: str) -> tuple[str, Run | None]:
        """The message id for a caller's key, and its run if it has had one. A declined attempt may be made again."""
        message_id, attempt = key, 1
        while (run := (await self._records.runs([message_id]))[0]) and run.declined:
            message_id = f"{key}:{(attempt := attempt + 1)}"
        return message_id, run

    async def start(self, message_id: str, task: Task) -> Intake:
        """In a group the turn is nobody's, so only admins can approve what it does. Raises `NotRecorded`."""
        settings, trigger = self._settings(), task.trigger
        if task.group:
            chat, sender = await self._records.group(task.channel, task.group), Sender(task.name, task.name)
            people = [(await self._records.person(task.channel, each))[1] for each in trigger.mentions]
            # Some platforms cannot mention anyone in a message that answers none, so the names are written out too.
            label = " ".join([trigger.label, *(f"@{in_label(each.name or each.id, 64)}" for each in people)])
            trigger = replace(trigger, label=label, is_ownerless=True)
        else:
            chat, sender = Chat(""), (await self._records.person(task.channel, task.user or ""))[1]
            trigger = replace(trigger, mentions=())
        try:
            data = await asyncio.to_thread(_as_parts, task.data, settings)
        except OSError as error:
            raise NotRecorded(f"the files could not be stored: {error.strerror}") from None
        prompt = task.prompt or say(settings.language, "default_prompt")
        parts = (prompt, Excerpt("data", task.name, data)) if data else (prompt,)
        envelope = Envelope(message_id, chat, sender, parts, created_at=time.time(), trigger=trigger)
        return await self.hand_in(task.channel, envelope)


def _as_parts(data: Data, settings: CoreSettings) -> tuple[Part, ...]:
    """Of a long text the prompt gets both ends, where a log says most, and the whole goes along as a file."""
    text, files = settings.secrets.mask(well_formed(data.text).replace("\0", "")).strip(), list(data.files)
    if len(text) > _LONGEST_DATA:
        files.append(("data.txt", text.encode()))
        gap = say(settings.language, "shortened", count=len(text) - _LONGEST_DATA)
        text = f"{text[: _LONGEST_DATA // 2]}\n{gap}\n{text[-_LONGEST_DATA // 2 :]}"
    # A build's log may well print the token with which it is then posted.
    attachments = [_spooled(name, settings.secrets.mask_bytes(content), settings.files_dir) for name, content in files]
    return (text, *attachments) if text else tuple(attachments)


def _spooled(name: str, content: bytes, files_dir: Path) -> Attachment:
    """Whether it is a picture is learnt from its bytes, when it is fetched."""
    return Attachment("file", spool(content, files_dir), Path(well_formed(name)).name)
