"""What strangers and admins are told about requests for access."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import structlog

from bridge.channel.access import Access, Stranger
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.literal import literal
from bridge.channel.outbox.replies import Addressee, private_notices
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.model import Chat, Envelope, StoreError
from bridge.store.pairings import Pairing
from bridge.tasks import Tasks

log = structlog.get_logger()

# Each reply costs a message from the platform's allowance. Replies to someone since admitted do not count.
REPLIES_PER_DAY = 50
_REPLY_AGAIN_AFTER = 3600
_MOST_OPEN_REQUESTS = 500
_FIRST_NEWS_AFTER = 3
_BETWEEN_NEWS = 120
_REQUESTS_LISTED = 40


class _SentReply(NamedTuple):
    """A reply to a stranger. `what` it gave them is their "code", or their "id" too."""

    channel: str
    subject: str
    what: str
    at: float


class Admission:
    def __init__(self, access: Access, channels: Channels, delivery: Delivery, settings: CurrentSettings) -> None:
        self._access = access
        self._channels = channels
        self._delivery = delivery
        self._settings = settings
        self._tasks = Tasks()
        self._replies: list[_SentReply] = []
        self._news: dict[str, list[Pairing]] = {}

    def load(self) -> None:
        requests = (each for each in self._access.pairings() if not each.approved_at)
        self._replies = [_SentReply(each.channel, each.subject, "code", each.requested_at) for each in requests]

    async def close(self) -> None:
        await self._tasks.close()

    async def refuse(self, channel: str, envelope: Envelope, stranger: Stranger, *, asks_for_id: bool) -> None:
        log.info("message.refused", add=stranger.subject, to=f"allow_{stranger.kind}s")
        say = self._settings().say
        with suppress(StoreError):
            await self._access.note_refusal(channel, envelope.message_id, stranger)
            if not self._channels.settings(channel).pairing or not (request := await self._request(channel, stranger)):
                return
            lines = [say(f"pairing.{stranger.kind}", code=request.code)]
            if asks_for_id:
                lines.append(say("whoami.id", id=envelope.sender.id))
                lines += [say("whoami.group", id=envelope.chat.id)] if envelope.chat.is_group else []
            if self._may_reply(channel, stranger.subject, "id" if asks_for_id else "code"):
                await self._delivery.post(
                    channel, None, Addressee.of(self._channels[channel], envelope).notice("\n".join(lines))
                )

    async def admit(self, code: str, *, extra: str = "", channel: str | None = None) -> list[Pairing]:
        """Approves a request, and tells whoever made it."""
        grants = await self._access.approve(code, extra=extra, channel=channel)
        if grants and (grant := grants[-1]).channel in self._channels.enabled:
            self._drop_replies_that_no_longer_count()
            to = Addressee.privately(self._channels[grant.channel], grant.subject)
            if grant.kind in ("group", "members"):
                to = Addressee(to.channel, Chat(grant.subject, is_group=True), None, {})
            await self._delivery.post(grant.channel, None, to.notice(self._settings().say(f"admitted.{grant.kind}")))
        return grants

    def describe(self, requests: Sequence[Pairing]) -> str:
        say, shown = self._settings().say, requests[:_REQUESTS_LISTED]
        items = [
            say(f"admit.{each.kind}", code=each.code, name=_name(each), id=literal(each.subject, 64)) for each in shown
        ]
        return say("admit.requests", count=len(requests), items="\n".join(items), code=requests[0].code)

    async def _request(self, channel: str, stranger: Stranger) -> Pairing | None:
        if request := self._access.request_of(channel, stranger):
            return request
        if sum(not each.approved_at for each in self._access.pairings()) >= _MOST_OPEN_REQUESTS:
            log.info("pairing.limit_reached", open_requests=_MOST_OPEN_REQUESTS)
            return None
        request = await self._access.add_request(channel, stranger)
        if channel not in self._news:
            self._tasks.spawn(self._tell_admins(channel), detached=True)
        self._news.setdefault(channel, []).append(request)
        return request

    def _drop_replies_that_no_longer_count(self) -> None:
        admitted = {(each.channel, each.subject) for each in self._access.pairings() if each.approved_at}
        self._replies = [
            each
            for each in self._replies
            if time.time() - each.at < 86400 and (each.channel, each.subject) not in admitted
        ]

    def _may_reply(self, channel: str, subject: str, what: str) -> bool:
        now = time.time()
        self._drop_replies_that_no_longer_count()  # Another node may have admitted someone.
        same = (each for each in self._replies if (each.channel, each.subject, each.what) == (channel, subject, what))
        if any(now - each.at < _REPLY_AGAIN_AFTER for each in same):
            return False
        if sum(each.channel == channel for each in self._replies) >= REPLIES_PER_DAY:
            log.info("pairing.limit_reached", per_day=REPLIES_PER_DAY)
            return False
        self._replies.append(_SentReply(channel, subject, what, now))
        return True

    async def _tell_admins(self, name: str) -> None:
        """One message for all the requests that came since the last, until no more come."""
        await asyncio.sleep(_FIRST_NEWS_AFTER)
        while new := self._news[name]:
            self._news[name] = []
            still_open = [each for each in new if each in self._access.pairings()]
            if still_open and (channel := self._channels.enabled.get(name)):
                notices = private_notices(channel, self._access.admins(name), self.describe(still_open))
                await self._delivery.post(name, None, notices)
            await asyncio.sleep(_BETWEEN_NEWS)
        del self._news[name]


def _name(request: Pairing) -> str:
    return literal(" ".join(request.label.split()), 40)
