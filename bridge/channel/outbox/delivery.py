"""Sending the outbox: in order per chat, until each reply is delivered or refused for good."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import structlog

from bridge.channel.outbox.progress import ProgressDisplays
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.watchers import Watchers
from bridge.kit.backoff import Backoff
from bridge.model import Reply, SendError, StoreError, conversation_key, turn_reference
from bridge.store.outbox import Outbox
from bridge.store.records import Outgoing, Share
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

_FIRST_PAUSES = Backoff(0.5, 60)
_LATER_PAUSES = Backoff(60, 5 * 3600, factor=1.1)
_LATER_FROM = 15
ALERT_AFTER_ATTEMPTS = 10
# Uploads can fail while plain sends work. Such a file lets the rest pass, and is given up after about an hour.
FILE_STEPS_ASIDE_AFTER = 3
FILE_ATTEMPTS = 35
_NOTICES_IN_A_ROW = 2


@dataclass(eq=False, slots=True)
class PendingReply:
    """A reply on its way. Once `settled`, an empty `error` means that it was delivered."""

    outgoing: Outgoing
    attempts: int = 0
    error: str = ""
    is_withdrawn: bool = False
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    def withdraw(self) -> None:
        """It is not sent, unless it is out already."""
        self.is_withdrawn = True


@dataclass(slots=True)
class _Queue:
    """One chat's replies. An agent stands still until its request is seen, so requests overtake."""

    requests: deque[PendingReply] = field(default_factory=deque)
    replies: deque[PendingReply] = field(default_factory=deque)
    stuck_files: deque[PendingReply] = field(default_factory=deque)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)


class OtherOutboxes(Protocol):
    """The way to the chats that other nodes own."""

    def is_here(self, share: Share) -> bool: ...

    async def pass_replies(
        self, channel: str, conversation_id: int | None, replies: Sequence[Reply]
    ) -> list[PendingReply]: ...


class Delivery:
    def __init__(
        self,
        outbox: Outbox,
        channels: Channels,
        displays: ProgressDisplays,
        watchers: Watchers,
        on_trouble: Callable[[str], None],
        settings: CurrentSettings,
        elsewhere: OtherOutboxes | None = None,
    ) -> None:
        self._elsewhere = elsewhere
        self._outbox = outbox
        self._channels = channels
        self._displays = displays
        self._watchers = watchers
        self._settings = settings
        self._on_trouble = on_trouble
        self._queues: dict[tuple[str, str], _Queue] = {}
        self._workers: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._tasks = Tasks()
        self.last_errors: dict[str, str] = {}

    async def post(
        self, channel: str, conversation_id: int | None, replies: Sequence[Reply], answering: int | None = None
    ) -> list[PendingReply]:
        """Stores and sends. If the disk refuses, it sends all the same."""
        try:
            return await self.store_and_send(channel, conversation_id, replies, answering)
        except StoreError:
            return self.send_unstored(channel, conversation_id, replies)

    async def store_and_send(
        self, channel: str, conversation_id: int | None, replies: Sequence[Reply], answering: int | None = None
    ) -> list[PendingReply]:
        """Raises `StoreError`. Only the node that owns a chat writes to its outbox."""
        if self._elsewhere and answering is None:
            is_here = self._elsewhere.is_here
            if not all(is_here(Share.of(channel, reply.chat, reply.recipient)) for reply in replies):
                return await self._elsewhere.pass_replies(channel, conversation_id, replies)
        return self.send(await self._outbox.add(channel, conversation_id, replies, answering))

    def send_unstored(self, channel: str, conversation_id: int | None, replies: Sequence[Reply]) -> list[PendingReply]:
        return self.send([Outgoing(None, channel, conversation_id, reply, time.time()) for reply in replies])

    def send(self, stored: Sequence[Outgoing]) -> list[PendingReply]:
        queued = [PendingReply(outgoing) for outgoing in stored]
        for pending in queued:
            key = (pending.outgoing.channel, pending.outgoing.queue)
            if key not in self._queues:
                self._queues[key] = _Queue()
                self._workers[key] = self._tasks.spawn(self._drain(key), detached=True)
            queue = self._queues[key]
            (queue.requests if pending.outgoing.reply.ask else queue.replies).append(pending)
            queue.arrived.set()
        return queued

    def pending(self, channel: str) -> list[Outgoing]:
        return [pending.outgoing for pending in self._pending_in(channel)]

    def withdraw(self, channel: str, reply_id: str) -> None:
        for pending in self._pending_in(channel):
            if pending.outgoing.reply.id == reply_id:
                pending.withdraw()

    def abandon(self, channel: str) -> None:
        """What a removed channel has not sent stays in the store, for the day that it comes back."""
        for key, worker in self._workers.items():
            if key[0] == channel:
                worker.cancel()

    async def flush(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        await self._tasks.close()

    def _pending_in(self, channel: str) -> list[PendingReply]:
        queues = [queue for (name, _), queue in self._queues.items() if name == channel]
        return [pending for queue in queues for pending in (*queue.requests, *queue.replies, *queue.stuck_files)]

    def _is_ours_to_send(self, outgoing: Outgoing) -> bool:
        """A node that has lost its lease sends only what no other can: the notice that a message was not recorded."""
        is_loose = outgoing.id is None and outgoing.conversation_id is None and not outgoing.reply.turn_id
        return is_loose or not self._outbox.has_lost_lease

    async def _drain(self, key: tuple[str, str]) -> None:
        queue = self._queues[key]
        try:
            while (line := queue.requests or queue.replies or queue.stuck_files) and key[0] in self._channels:
                _bring_forward(line)
                pending = line[0]
                queue.arrived.clear()
                if not self._is_ours_to_send(pending.outgoing):
                    line.popleft()
                elif pending.is_withdrawn:
                    with suppress(StoreError):
                        await self._outbox.withdraw(line.popleft().outgoing)
                elif await self._attempt(pending):
                    line.popleft()
                elif pending.outgoing.reply.file and pending.attempts == FILE_STEPS_ASIDE_AFTER:
                    queue.stuck_files.append(line.popleft())
                    await self._tell_of_trouble(pending.outgoing, "delayed")
                else:
                    async with at_most(pause_after(pending.attempts)):
                        await queue.arrived.wait()
        finally:
            del self._queues[key], self._workers[key]

    async def _attempt(self, pending: PendingReply) -> bool:
        outgoing, reply = pending.outgoing, pending.outgoing.reply
        pending.attempts += 1
        state, receipt, pending.error = "sent", "", ""
        with structlog.contextvars.bound_contextvars(**_log_fields(outgoing)):
            try:
                taken = await self._displays.offer(reply)
                receipt = await self._channels[outgoing.channel].send(reply) if taken is None else taken
            except SendError as error:
                is_hopeless = error.permanent or (reply.file and pending.attempts >= FILE_ATTEMPTS)
                state, pending.error = "undeliverable" if is_hopeless else "pending", str(error) or "refused"
            except Exception as error:
                log.exception("reply.crashed")
                state, pending.error = "undeliverable", type(error).__name__
            kind = "file" if reply.file else reply.kind
            if state == "sent":
                log.info("reply.sent", kind=kind, ms=round((time.time() - outgoing.created_at) * 1000))
            else:
                self.last_errors[outgoing.channel] = pending.error
                event = "reply.failed" if state == "pending" else "reply.undeliverable"
                log.warning(event, kind=kind, attempts=pending.attempts, error=pending.error)
        if state != "pending":
            pending.settled.set()
        with suppress(StoreError):  # A restart before the disk recovers would repeat it.
            await self._outbox.record_attempt(outgoing, state, receipt=receipt, error=pending.error)
        if state == "undeliverable" or pending.attempts == ALERT_AFTER_ATTEMPTS:
            self._on_trouble(outgoing.channel)
        if state == "undeliverable":
            await self._tell_of_trouble(outgoing, "undeliverable")
        self._watchers.stored(outgoing.conversation_id)
        return state != "pending"

    async def _tell_of_trouble(self, outgoing: Outgoing, trouble: str) -> None:
        reply, channel = outgoing.reply, self._channels.get(outgoing.channel)
        if channel and reply.kind == "answer" and reply.turn_id is not None:
            name = reply.file.name if reply.file else ""
            text = self._settings().say(f"{trouble}.{'file' if reply.file else 'text'}", name=name)
            asker = Addressee(channel, reply.chat, reply.recipient, reply.route, reply.turn_id, reply.message_id)
            await self.post(
                outgoing.channel, outgoing.conversation_id, asker.notice(self._settings().cite(text, reply.turn_id))
            )


def _bring_forward(line: deque[PendingReply]) -> None:
    """Replies to one person keep their order, but nobody waits behind a pile of notices for someone else."""
    first = line[0].outgoing.reply
    if first.kind == "notice" and first.recipient and not line[0].attempts:
        place = next((n for n, pending in enumerate(line) if pending.outgoing.reply.recipient != first.recipient), 0)
        if place > _NOTICES_IN_A_ROW:
            line.appendleft(line[place])
            del line[place + 1]


def pause_after(attempts: int) -> float:
    """Doubles up to a minute and then grows slowly, since every try may be counted against an allowance."""
    return _FIRST_PAUSES.after(attempts) if attempts < _LATER_FROM else _LATER_PAUSES.after(attempts - _LATER_FROM + 1)


def _log_fields(outgoing: Outgoing) -> dict[str, str]:
    fields = {"channel": outgoing.channel}
    if outgoing.conversation_id is not None:
        fields["conversation"] = conversation_key(outgoing.conversation_id)
    if outgoing.reply.turn_id is not None:
        fields["turn"] = turn_reference(outgoing.reply.turn_id)
    if outgoing.reply.message_id:
        fields["message_id"] = outgoing.reply.message_id
    return fields
