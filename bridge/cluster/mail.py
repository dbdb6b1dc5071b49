"""Passing messages and replies, through the database, to the node that owns their chat."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import TypeAdapter

from bridge.channel.host import Intake
from bridge.channel.outbox.delivery import PendingReply
from bridge.channel.registries import Channels
from bridge.cluster.peers import Peers
from bridge.kit.backoff import Backoff
from bridge.model import Envelope, Reply, StoreError
from bridge.store.connection import Connection
from bridge.store.database import Database
from bridge.store.postgres import shares
from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.notifications import notify
from bridge.store.records import Outgoing, Share
from bridge.tasks import at_most

# The names of the shares that are not one chat's.
WHOLE_CHANNEL = "all"
STRANGERS = "strangers"
DUTIES = Share("", "duties")

_PAUSES_BETWEEN_LOOKS = Backoff(0.02, 2, factor=1.3)
_LEASES_TO_WAIT = 3


@dataclass(frozen=True, slots=True)
class Letter:
    """Holds a message, a stranger's message or a reply. With a `token`, its `sender` waits for the `Intake`."""

    posted_at: float
    message: Envelope | None = None
    refused: Envelope | None = None
    reply: Reply | None = None
    conversation_id: int | None = None
    sender: str = ""
    token: str = ""


LETTER_JSON = TypeAdapter(Letter)


class Mail:
    """`served` are the shares that this node is serving now. `on_own_mail` gets the id of one that has new mail.

    `OwnShares` sets both, since it is made after the core, which needs this.
    """

    def __init__(self, database: Database, engine: PostgresEngine, peers: Peers, channels: Channels) -> None:
        self.served: Callable[[Share], bool] = lambda _: False
        self.on_own_mail: Callable[[int], object] = lambda _: None
        self._database = database
        self._engine = engine
        self._peers = peers
        self._channels = channels
        self._followed: list[PendingReply] = []
        self._has_more_to_follow = asyncio.Event()

    def widened(self, share: Share) -> Share:
        """Where replies need the platform's only connection, the whole channel stays on one node."""
        channel = self._channels.get(share.channel)
        return Share(share.channel, WHOLE_CHANNEL) if channel and channel.has_one_connection else share

    def is_here(self, share: Share) -> bool:
        return self.served(self.widened(share))

    async def pass_message(self, channel: str, envelope: Envelope) -> Intake:
        """A platform only needs to know that it is stored. The console and triggers wait to hear of its turn."""
        share = Share.of(channel, envelope.chat, envelope.sender)
        if self._channels.settings(channel).identity and not envelope.trigger:
            await self._post([(share, Letter(time.time(), message=envelope))])
            return Intake("queued")
        with self._peers.expecting() as (token, replies):
            await self._post([(share, Letter(time.time(), message=envelope, sender=self._peers.run, token=token))])
            try:
                async with asyncio.timeout(self._engine.lease.seconds * _LEASES_TO_WAIT):
                    _, answer = await replies.get()
            except TimeoutError:
                return Intake("queued")
        if answer is None:
            raise StoreError("the node that has this chat could not record it")
        return Intake(**answer)

    async def pass_refusal(self, channel: str, envelope: Envelope) -> None:
        await self._post([(Share(channel, STRANGERS), Letter(time.time(), refused=envelope))])

    async def pass_replies(
        self, channel: str, conversation_id: int | None, replies: Sequence[Reply]
    ) -> list[PendingReply]:
        outgoing = [Outgoing(None, channel, conversation_id, reply, time.time()) for reply in replies]
        letters = [Letter(each.created_at, reply=each.reply, conversation_id=conversation_id) for each in outgoing]
        await self._post([(each.share, letter) for each, letter in zip(outgoing, letters, strict=True)])
        return self.follow(outgoing)

    def follow(self, replies: Sequence[Outgoing]) -> list[PendingReply]:
        """Keeps the results up to date with what another node does with these stored replies."""
        followed = [PendingReply(outgoing) for outgoing in replies]
        self._followed += followed
        self._has_more_to_follow.set()
        return followed

    async def _post(self, letters: Sequence[tuple[Share, Letter]]) -> None:
        run = self._peers.run
        encoded = [
            (self.widened(share), LETTER_JSON.dump_json(letter, exclude_defaults=True).decode())
            for share, letter in letters
        ]

        def post(db: Connection) -> list[int]:
            own = []
            for share, body in encoded:
                owner = shares.add_mail(db, share, body, run)
                if owner.run == run:
                    own.append(owner.share_id)
                else:  # Everyone hears it, since the share may be changing hands.
                    notify(db, self._engine, "mail", share=owner.share_id, owner=owner.run)
            return own

        def wake(done: asyncio.Future[list[int]]) -> None:
            for share_id in () if done.exception() else done.result():
                self.on_own_mail(share_id)

        posted = self._database.write(post)
        posted.add_done_callback(wake)  # Even if the caller stops waiting.
        await asyncio.shield(posted)

    async def follow_forever(self) -> None:
        looks = 0
        while True:
            pause = _PAUSES_BETWEEN_LOOKS.after(looks := looks + 1) if self._followed else None
            async with at_most(pause):
                await self._has_more_to_follow.wait()
                self._has_more_to_follow.clear()
                looks = 0
            started = time.monotonic()
            await self.look_at_followed()
            await asyncio.sleep(2 * (time.monotonic() - started))  # A long list must not keep a reader busy.

    async def look_at_followed(self) -> None:
        followed, self._followed = self._followed, []
        ids = [pending.outgoing.reply.id for pending in followed]
        unsent = await self._database.read(partial(shares.unsent_among, reply_ids=ids))
        for reply_id, pending in zip(ids, followed, strict=True):
            state, pending.attempts, pending.error = unsent.get(reply_id, ("sent", 1, ""))
            if state != "pending":
                pending.settled.set()
            elif pending.is_withdrawn:
                await self._peers.tell("withdrawn", channel=pending.outgoing.channel, reply=reply_id)
            else:
                self._followed.append(pending)
