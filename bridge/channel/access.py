"""Who may use a channel: the allow lists, and pairing for everyone else."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import structlog

from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.model import Envelope, StoreError
from bridge.settings import ChannelSettings
from bridge.store.pairings import Pairing, Pairings

log = structlog.get_logger()

CODE_LIFETIME = 3600
# Each code costs a message from the platform's allowance. Approving one gives its place back.
CODES_PER_DAY = 20
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"


class Stranger(NamedTuple):
    kind: str
    subject: str
    label: str


def stranger_in(envelope: Envelope, settings: ChannelSettings, paired: Callable[[str, str], bool]) -> Stranger | None:
    """The group or the sender that is not admitted, the group first."""
    chat, sender = envelope.chat, envelope.sender
    if chat.is_group and not ({chat.id, "*"} & set(settings.allow_groups) or paired("group", chat.id)):
        return Stranger("group", chat.id, chat.title)
    listed = sender.id in settings.allow_users or sender.id in settings.admins
    if listed or (sender.in_organisation and "*" in settings.allow_users) or paired("user", sender.id):
        return None
    return Stranger("user", sender.id, sender.name)


class Access:
    def __init__(self, store: Pairings, channels: Channels, delivery: Delivery, settings: CurrentSettings) -> None:
        self._store = store
        self._channels = channels
        self._delivery = delivery
        self._settings = settings
        self._pairings: dict[tuple[str, str, str], Pairing] = {}
        self._issued: list[Pairing] = []

    async def load(self) -> None:
        self._pairings = {_key(pairing): pairing for pairing in await self._store.all()}
        self._issued = [pairing for pairing in self._pairings.values() if not pairing.approved_at]

    def stranger(self, channel: str, envelope: Envelope) -> Stranger | None:
        def paired(kind: str, subject: str) -> bool:
            pairing = self._pairings.get((channel, kind, subject))
            return bool(pairing and pairing.approved_at)

        return stranger_in(envelope, self._channels.settings(channel), paired)

    def admins(self, channel: str) -> list[str]:
        paired = (subject for name, kind, subject in self._pairings if (name, kind) == (channel, "admin"))
        return list(dict.fromkeys([*self._channels.settings(channel).admins, *paired]))

    def admits(self, channel: str, envelope: Envelope) -> bool:
        return channel in self._channels.enabled and not self.stranger(channel, envelope)

    async def refuse(self, channel: str, envelope: Envelope, stranger: Stranger) -> None:
        log.info("message.refused", add=stranger.subject, to=f"allow_{stranger.kind}s")
        addressee = Addressee.of(self._channels[channel], envelope)
        pairing = self._issue_code(channel, stranger) if self._channels.settings(channel).pairing else None
        with suppress(StoreError):
            await self._store.note_refusal(channel, envelope.message_id, *stranger[:2])
            if pairing:
                await self._store.save(pairing)
                log.info("pairing.requested", kind=stranger.kind, subject=stranger.subject)
                text = self._settings().say(f"pairing.{stranger.kind}", code=pairing.code)
                await self._delivery.post(channel, None, addressee.notice(text))

    def _issue_code(self, channel: str, stranger: Stranger) -> Pairing | None:
        now = time.time()
        self._issued = [pairing for pairing in self._issued if now - pairing.requested_at < 86400]
        last = self._pairings.get((channel, stranger.kind, stranger.subject))
        if last and _is_live(last):
            return None
        if sum(pairing.channel == channel for pairing in self._issued) >= CODES_PER_DAY:
            log.info("pairing.limit_reached", per_day=CODES_PER_DAY)
            return None
        code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8))
        pairing = Pairing(channel, stranger.kind, stranger.subject, stranger.label[:80], code, now)
        self._pairings[_key(pairing)] = pairing
        self._issued.append(pairing)
        return pairing

    def pairings(self) -> list[Pairing]:
        """Open requests and grants."""
        return [pairing for pairing in self._pairings.values() if _is_live(pairing)]

    async def approve(self, code: str, *, as_admin: bool = False) -> list[Pairing]:
        """The grants made. Someone who is paired already can be made an admin, by their code or their id."""
        if as_admin:
            found = [p for p in self.pairings() if p.kind == "user" and code.strip() == p.subject and p.approved_at]
            found += [p for p in self.pairings() if p.kind == "user" and code.strip().upper() == p.code]
        else:
            found = [p for p in self.pairings() if p.code == code.strip().upper() and not p.approved_at]
        grants = [replace(request, approved_at=request.approved_at or time.time()) for request in found[:1]]
        grants += [replace(grant, kind="admin", approved_at=time.time()) for grant in grants if as_admin]
        for grant in grants:
            await self._store.save(grant)
            self._pairings[_key(grant)] = grant
            self._issued = [pairing for pairing in self._issued if _key(pairing) != _key(grant)]
            log.info("pairing.approved", channel=grant.channel, kind=grant.kind, subject=grant.subject)
        return grants

    async def revoke(self, subject: str, channel: str | None) -> list[Pairing]:
        """`subject` is a user's or a group's id, or the code that it was given."""
        found = [p for p in self.pairings() if subject in (p.subject, p.code) and channel in (None, p.channel)]
        for pairing in found:
            await self._forget(pairing)
            log.info("pairing.revoked", channel=pairing.channel, kind=pairing.kind, subject=pairing.subject)
        return found

    def is_listed(self, pairing: Pairing) -> bool:
        """Whether the config may admit its subject with no pairing."""
        if pairing.channel not in self._channels:
            return False
        settings = self._channels.settings(pairing.channel)
        listed = settings.allow_groups if pairing.kind == "group" else (*settings.allow_users, *settings.admins)
        return bool({pairing.subject, "*"} & set(listed))

    async def sweep(self) -> None:
        for pairing in list(self._pairings.values()):
            if not _is_live(pairing) and self._pairings.get(_key(pairing)) is pairing:
                await self._forget(pairing)

    async def _forget(self, pairing: Pairing) -> None:
        await self._store.delete(pairing)
        if self._pairings.get(_key(pairing)) is pairing:
            del self._pairings[_key(pairing)]


def _key(pairing: Pairing) -> tuple[str, str, str]:
    return pairing.channel, pairing.kind, pairing.subject


def _is_live(pairing: Pairing) -> bool:
    return bool(pairing.approved_at) or time.time() - pairing.requested_at < CODE_LIFETIME
