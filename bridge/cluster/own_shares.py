"""The shares of the work that this node owns: taking them over, reading their mail, and letting them go."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial

import structlog

from bridge.channel.core import Core
from bridge.channel.host import NotRecorded
from bridge.channel.recovery import STALE_AFTER
from bridge.channel.registries import Channels
from bridge.cluster.mail import LETTER_JSON, Mail
from bridge.cluster.peers import Peers
from bridge.store.connection import Connection
from bridge.store.database import Database
from bridge.store.postgres import shares
from bridge.store.records import Share
from bridge.tasks import Tasks

log = structlog.get_logger()


@dataclass(eq=False, slots=True)
class Owned:
    """`reading` is held while its mail is read. While `is_leaving`, its mail waits for the next owner.

    `taken` are the ids of the letters that the tasks in `opening` work on, or have failed on.
    """

    id: int
    share: Share
    since: float = field(default_factory=time.time)
    last_busy: float = field(default_factory=time.monotonic)
    has_mail: bool = False
    is_leaving: bool = False
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    taken: set[int] = field(default_factory=set)
    opening: Tasks = field(default_factory=Tasks)


class OwnShares:
    """`take_over` picks up what is stored for new shares, before any of their mail is read."""

    def __init__(
        self,
        database: Database,
        peers: Peers,
        mail: Mail,
        core: Core,
        channels: Channels,
        take_over: Callable[[Collection[Share]], Awaitable[None]],
    ) -> None:
        self.may_have_changed = asyncio.Event()
        self._database = database
        self._peers = peers
        self._mail = mail
        self._core = core
        self._channels = channels
        self._take_over = take_over
        self._owned: dict[int, Owned] = {}
        self._by_share: dict[Share, Owned] = {}
        # Reading a message again does no harm, since it is then a duplicate. So its mail is deleted later.
        self._read_mail: set[int] = set()
        self._changing = asyncio.Lock()
        self._tasks = Tasks()
        mail.served, mail.on_own_mail = self.serves, self.note_mail

    def all(self) -> list[Owned]:
        return list(self._owned.values())

    def serves(self, share: Share) -> bool:
        return share in self._by_share and not self._by_share[share].is_leaving

    def note_mail(self, share_id: int, *, is_ours: bool = True) -> None:
        if not (owned := self._owned.get(share_id)):
            if is_ours:
                self.may_have_changed.set()
        elif not owned.has_mail:
            owned.has_mail = True
            self._tasks.spawn(self._read(owned), detached=True)

    async def look(self) -> None:
        """Takes over the shares that the database has given to this node, and finds mail that went unannounced."""
        async with self._changing:
            self.may_have_changed.clear()
            given = await self._database.read(partial(shares.shares_of, run=self._peers.run))
            if new := [Owned(each.id, each.share) for each in given if each.id not in self._owned]:
                await self._take_over({each.share for each in new})
                for owned in new:
                    self._owned[owned.id] = self._by_share[owned.share] = owned
                log.debug("shares.taken", count=len(new))
            for share_id in {*(each.id for each in given if each.has_mail), *(each.id for each in new)}:
                self.note_mail(share_id)

    async def delete_read_mail(self) -> None:
        if read := list(self._read_mail):
            await self._database.write(partial(shares.delete_mail, ids=read))
            self._read_mail.difference_update(read)

    async def let_go(
        self, leaving: Sequence[Owned], make_ready: Callable[[], Awaitable[Sequence[Owned]]], *, hands_over: bool
    ) -> list[Owned]:
        """Stops reading their mail, and gives up those that `make_ready` then returns. Returns those that are gone.

        Unless it `hands_over`, a share with new mail stays here, and the others have no owner until their next message.
        """

        def give_up(db: Connection) -> list[Owned]:
            if not hands_over:
                return [each for each in ready if shares.drop_if_no_mail(db, each.id)]
            for each in ready:
                shares.set_free(db, each.id)
            return list(ready)

        gone: list[Owned] = []
        for owned in leaving:
            async with owned.reading:
                owned.is_leaving = True
            await owned.opening.wait()
        try:
            if ready := await make_ready():
                await self.delete_read_mail()
                async with self._changing:  # Or `look` could take back a share from a list that it read earlier.
                    for owned in (gone := await self._database.write(give_up)):
                        del self._owned[owned.id], self._by_share[owned.share]
        finally:
            for owned in (each for each in leaving if each not in gone):
                owned.is_leaving = owned.has_mail = False
                self.note_mail(owned.id)
        return gone

    async def close(self) -> None:
        for owned in self._owned.values():
            owned.is_leaving = True
        await self._tasks.close()
        for owned in self.all():
            await owned.opening.close()

    async def _read(self, owned: Owned) -> None:
        """Letters are opened side by side. They start in order, and `Reception` keeps that for each conversation."""
        async with owned.reading:
            owned.has_mail, has_more = False, True
            while has_more and not owned.is_leaving and owned.share.channel in self._channels:
                unread = partial(shares.mail_of, share_id=owned.id, but=[*self._read_mail, *owned.taken])
                letters, has_more = await self._database.read(unread, is_one_query=True)
                for mail_id, body in letters:
                    owned.taken.add(mail_id)
                    owned.opening.spawn(self._open(owned, mail_id, body))
                if has_more:
                    await owned.opening.wait()

    async def _open(self, owned: Owned, mail_id: int, body: str) -> None:
        """A letter that raises an error stays in `taken`. So it holds up no other, and the next owner tries it."""
        channel, letter, intake = owned.share.channel, LETTER_JSON.validate_json(body), None
        owned.last_busy = time.monotonic()
        if channel not in self._channels:  # A reload has just removed it.
            return
        if reply := letter.reply:
            where = (self._database.files_dir, mail_id, channel, letter.conversation_id, reply)
            self._core.delivery.send(await self._database.write(lambda db: shares.move_to_outbox(db, *where)))
        elif letter.refused:
            await self._core.reception.refuse_here(channel, letter.refused)
        elif letter.message:
            is_stale = time.time() - letter.posted_at > STALE_AFTER
            with suppress(NotRecorded):  # Its sender has been told.
                intake = await self._core.reception.receive_here(channel, letter.message, is_stale=is_stale)
        self._read_mail.add(mail_id)
        owned.taken.remove(mail_id)
        if letter.token:
            await self._peers.reply(letter.sender, letter.token, intake and asdict(intake))
