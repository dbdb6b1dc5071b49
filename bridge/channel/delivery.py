"""Sending the outbox: in order per chat, until each reply is delivered or refused for good."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from bridge.channel.replies import Addressee
from bridge.channel.shared import Shared
from bridge.model import Reply, SendError, conversation_key, turn_reference
from bridge.store.database import StoreError
from bridge.store.records import Outgoing
from bridge.tasks import Tasks

log = structlog.get_logger()

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60
ALERT_AFTER_ATTEMPTS = 10


@dataclass(eq=False, slots=True)
class Parcel:
    """A reply on its way. Once `settled`, an empty `error` means that it was delivered."""

    outgoing: Outgoing
    attempts: int = 0
    error: str = ""
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Delivery:
    def __init__(self, shared: Shared, on_trouble: Callable[[str], None]) -> None:
        self._shared = shared
        self._on_trouble = on_trouble
        self._queues: dict[tuple[str, str], deque[Parcel]] = {}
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
                self._queues[key] = deque()
                self._workers[key] = self._tasks.spawn(self._drain(key), detached=True)
            self._queues[key].append(parcel)
        return parcels

    def pending(self, channel: str) -> list[Outgoing]:
        return [parcel.outgoing for (name, _), queue in self._queues.items() if name == channel for parcel in queue]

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
            while queue and key[0] in self._shared.channels:
                # An agent stands still until its request is seen, so requests overtake.
                parcel = next((parcel for parcel in queue if parcel.outgoing.reply.ask), queue[0])
                if await self._attempt(parcel):
                    queue.remove(parcel)
                else:
                    await asyncio.sleep(min(FIRST_PAUSE * 2 ** min(parcel.attempts - 1, 10), LONGEST_PAUSE))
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
                state, parcel.error = "undeliverable" if error.permanent else "pending", str(error) or "refused"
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
        with suppress(StoreError):  # A restart before the disk recovers would repeat it.
            await self._shared.store.outbox.record_attempt(outgoing, state, receipt=receipt, error=parcel.error)
        if state == "undeliverable" or parcel.attempts == ALERT_AFTER_ATTEMPTS:
            self._on_trouble(outgoing.channel)
        if state == "undeliverable" and reply.kind == "answer" and reply.turn_id is not None:
            await self._own_up(outgoing)
        if state != "pending":
            parcel.settled.set()
            self._shared.watchers.stored(outgoing.conversation_id)
        return state != "pending"

    async def _own_up(self, outgoing: Outgoing) -> None:
        reply, say = outgoing.reply, self._shared.say
        if reply.file:
            text = say("answer.file_failed", name=reply.file.name, reason=say("undeliverable.file"))
        else:
            text = say("undeliverable.text")
        if channel := self._shared.channels.get(outgoing.channel):
            asker = Addressee(channel, reply.chat, reply.recipient, reply.route, reply.turn_id, reply.message_id)
            text = say("reference", text=text, reference=turn_reference(reply.turn_id or 0))
            await self.post(outgoing.channel, outgoing.conversation_id, asker.notice(text))


def _log_fields(outgoing: Outgoing) -> dict[str, str]:
    fields = {"channel": outgoing.channel}
    if outgoing.conversation_id is not None:
        fields["conversation"] = conversation_key(outgoing.conversation_id)
    if outgoing.reply.turn_id is not None:
        fields["turn"] = turn_reference(outgoing.reply.turn_id)
    if outgoing.reply.message_id:
        fields["message_id"] = outgoing.reply.message_id
    return fields
