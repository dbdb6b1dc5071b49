"""Sending the outbox: in order per chat, until each reply is delivered or refused for good."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from bridge.channel.outbox.replies import Addressee
from bridge.channel.shared import Shared
from bridge.model import Reply, SendError, conversation_key, turn_reference
from bridge.store.database import StoreError
from bridge.store.records import Outgoing
from bridge.tasks import Tasks

log = structlog.get_logger()

FIRST_PAUSE = 0.5
USUAL_PAUSE = 60
ALERT_AFTER_ATTEMPTS = 10
# Uploads can fail while plain sends work. Such a file lets the rest pass, and is given up after about an hour.
FILE_STEPS_ASIDE_AFTER = 3
FILE_ATTEMPTS = 35
_NOTICES_IN_A_ROW = 2


@dataclass(eq=False, slots=True)
class Parcel:
    """A reply on its way. Once `settled`, an empty `error` means that it was delivered."""

    outgoing: Outgoing
    attempts: int = 0
    error: str = ""
    is_withdrawn: bool = False
    settled: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _Queue:
    """One chat's replies. An agent stands still until its request is seen, so requests overtake."""

    requests: deque[Parcel] = field(default_factory=deque)
    replies: deque[Parcel] = field(default_factory=deque)
    stuck_files: deque[Parcel] = field(default_factory=deque)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)


class Delivery:
    def __init__(self, shared: Shared, on_trouble: Callable[[str], None]) -> None:
        self._shared = shared
        self._on_trouble = on_trouble
        self._queues: dict[tuple[str, str], _Queue] = {}
        self._workers: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._tasks = Tasks()
        self.last_errors: dict[str, str] = {}

    async def post(
        self, channel: str, conversation_id: int | None, replies: Sequence[Reply], answering: int | None = None
    ) -> list[Parcel]:
        """Stores and sends. If the disk refuses, it sends all the same."""
        try:
            return self.send(await self._shared.store.outbox.add(channel, conversation_id, replies, answering))
        except StoreError:
            return self.send_unstored(channel, conversation_id, replies)

    def send_unstored(self, channel: str, conversation_id: int | None, replies: Sequence[Reply]) -> list[Parcel]:
        return self.send([Outgoing(None, channel, conversation_id, reply, time.time()) for reply in replies])

    def send(self, stored: Sequence[Outgoing]) -> list[Parcel]:
        parcels = [Parcel(outgoing) for outgoing in stored]
        for parcel in parcels:
            key = (parcel.outgoing.channel, parcel.outgoing.queue)
            if key not in self._queues:
                self._queues[key] = _Queue()
                self._workers[key] = self._tasks.spawn(self._drain(key), detached=True)
            queue = self._queues[key]
            (queue.requests if parcel.outgoing.reply.ask else queue.replies).append(parcel)
            queue.arrived.set()
        return parcels

    def pending(self, channel: str) -> list[Outgoing]:
        queues = [queue for (name, _), queue in self._queues.items() if name == channel]
        return [parcel.outgoing for queue in queues for parcel in (*queue.requests, *queue.replies, *queue.stuck_files)]

    def abandon(self, channel: str) -> None:
        """What a removed channel has not sent stays in the store, for the day that it comes back."""
        for key, worker in self._workers.items():
            if key[0] == channel:
                worker.cancel()

    async def flush(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        await self._tasks.close()

    async def _drain(self, key: tuple[str, str]) -> None:
        queue = self._queues[key]
        try:
            while (line := queue.requests or queue.replies or queue.stuck_files) and key[0] in self._shared.channels:
                _bring_forward(line)
                parcel = line[0]
                queue.arrived.clear()
                if parcel.is_withdrawn:
                    with suppress(StoreError):
                        await self._shared.store.outbox.withdraw(line.popleft().outgoing)
                elif await self._attempt(parcel):
                    line.popleft()
                elif parcel.outgoing.reply.file and parcel.attempts == FILE_STEPS_ASIDE_AFTER:
                    queue.stuck_files.append(line.popleft())
                    await self._own_up(parcel.outgoing, "delayed")
                else:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(queue.arrived.wait(), pause_after(parcel.attempts))
        finally:
            del self._queues[key], self._workers[key]

    async def _attempt(self, parcel: Parcel) -> bool:
        outgoing, reply = parcel.outgoing, parcel.outgoing.reply
        parcel.attempts += 1
        state, receipt, parcel.error = "sent", "", ""
        with structlog.contextvars.bound_contextvars(**_log_fields(outgoing)):
            try:
                receipt = await self._shared.channels[outgoing.channel].send(reply)
            except SendError as error:
                is_hopeless = error.permanent or (reply.file and parcel.attempts >= FILE_ATTEMPTS)
                state, parcel.error = "undeliverable" if is_hopeless else "pending", str(error) or "refused"
            except Exception as error:
                log.exception("reply.crashed")
                state, parcel.error = "undeliverable", type(error).__name__
            kind = "file" if reply.file else reply.kind
            if state == "sent":
                log.info("reply.sent", kind=kind, ms=round((time.time() - outgoing.created_at) * 1000))
            else:
                self.last_errors[outgoing.channel] = parcel.error
                event = "reply.failed" if state == "pending" else "reply.undeliverable"
                log.warning(event, kind=kind, attempts=parcel.attempts, error=parcel.error)
        if state != "pending":
            parcel.settled.set()
        with suppress(StoreError):  # A restart before the disk recovers would repeat it.
            await self._shared.store.outbox.record_attempt(outgoing, state, receipt=receipt, error=parcel.error)
        if state == "undeliverable" or parcel.attempts == ALERT_AFTER_ATTEMPTS:
            self._on_trouble(outgoing.channel)
        if state == "undeliverable":
            await self._own_up(outgoing, "undeliverable")
        self._shared.watchers.stored(outgoing.conversation_id)
        return state != "pending"

    async def _own_up(self, outgoing: Outgoing, trouble: str) -> None:
        reply, channel = outgoing.reply, self._shared.channels.get(outgoing.channel)
        if channel and reply.kind == "answer" and reply.turn_id is not None:
            name = reply.file.name if reply.file else ""
            text = self._shared.say(f"{trouble}.{'file' if reply.file else 'text'}", name=name)
            asker = Addressee(channel, reply.chat, reply.recipient, reply.route, reply.turn_id, reply.message_id)
            await self.post(
                outgoing.channel, outgoing.conversation_id, asker.notice(self._shared.cite(text, reply.turn_id))
            )


def _bring_forward(line: deque[Parcel]) -> None:
    """Replies to one person keep their order, but nobody waits behind a pile of notices for someone else."""
    first = line[0].outgoing.reply
    if first.kind == "notice" and first.turn_id is None and first.recipient and not line[0].attempts:
        place = next((n for n, parcel in enumerate(line) if parcel.outgoing.reply.recipient != first.recipient), 0)
        if place > _NOTICES_IN_A_ROW:
            line.appendleft(line[place])
            del line[place + 1]


def pause_after(attempts: int) -> float:
    """Doubles up to a minute and then grows slowly, since every try may be counted against an allowance."""
    return min(FIRST_PAUSE * 2 ** min(attempts - 1, 20), USUAL_PAUSE * 1.1 ** min(max(attempts - 15, 0), 60))


def _log_fields(outgoing: Outgoing) -> dict[str, str]:
    fields = {"channel": outgoing.channel}
    if outgoing.conversation_id is not None:
        fields["conversation"] = conversation_key(outgoing.conversation_id)
    if outgoing.reply.turn_id is not None:
        fields["turn"] = turn_reference(outgoing.reply.turn_id)
    if outgoing.reply.message_id:
        fields["message_id"] = outgoing.reply.message_id
    return fields
