"""Who may use a channel: the allow lists, and the pairings that admit everyone else."""

import secrets
import time
from dataclasses import replace
from typing import NamedTuple

import structlog

from bridge.channel.registries import Channels
from bridge.model import Envelope
from bridge.store.pairings import Pairing, Pairings

log = structlog.get_logger()

_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"


class Stranger(NamedTuple):
    kind: str
    subject: str
    label: str


class Access:
    """Owns the pairings. The kinds "admin" and "members" are grants beside a "user" and a "group" one."""

    def __init__(self, store: Pairings, channels: Channels) -> None:
        self._store = store
        self._channels = channels
        self._pairings: dict[tuple[str, str, str], Pairing] = {}

    async def load(self) -> None:
        self._pairings = {_key(pairing): pairing for pairing in await self._store.all_in_order()}

    def stranger(self, channel: str, envelope: Envelope) -> Stranger | None:
        """The group or the sender that is not admitted, the group first."""
        if envelope.trigger and envelope.trigger.origin != "schedule":
            return None  # The operator chose where a hook or `ask` goes.
        settings, chat, sender = self._channels.settings(channel), envelope.chat, envelope.sender
        if chat.is_group and not self.admits_group(channel, chat.id):
            return Stranger("group", chat.id, chat.title)
        admits_members = chat.is_group and self._admits_members(channel, chat.id)
        if sender.in_organisation and (admits_members or "*" in settings.allow_users):
            return None
        if sender.id in (*settings.allow_users, *settings.admins) or self._grants(channel, "user", sender.id):
            return None
        return Stranger("user", sender.id, sender.name)

    def admits(self, channel: str, envelope: Envelope) -> bool:
        return channel in self._channels.enabled and not self.stranger(channel, envelope)

    def admits_group(self, channel: str, chat_id: str) -> bool:
        is_listed = bool({chat_id, "*"} & set(self._channels.settings(channel).allow_groups))
        return is_listed or self._admits_members(channel, chat_id) or self._grants(channel, "group", chat_id)

    def admins(self, channel: str) -> list[str]:
        paired = (subject for name, kind, subject in self._pairings if (name, kind) == (channel, "admin"))
        return list(dict.fromkeys([*self._channels.settings(channel).admins, *paired]))

    def pairings(self) -> list[Pairing]:
        """Open requests and grants."""
        return [pairing for pairing in self._pairings.values() if pairing.is_live]

    def request_of(self, channel: str, stranger: Stranger) -> Pairing | None:
        pairing = self._pairings.get((channel, stranger.kind, stranger.subject))
        return pairing if pairing and pairing.is_live else None

    async def add_request(self, channel: str, stranger: Stranger) -> Pairing:
        code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8))
        request = Pairing(channel, stranger.kind, stranger.subject, stranger.label[:80], code, time.time())
        self._pairings[_key(request)] = request
        await self._store.save(request)
        self._pairings[_key(request)] = request  # A `load` may have come in between.
        log.info("pairing.requested", kind=stranger.kind, subject=stranger.subject)
        return request

    async def note_refusal(self, channel: str, message_id: str, stranger: Stranger) -> None:
        await self._store.note_refusal(channel, message_id, stranger.kind, stranger.subject)

    async def approve(self, code: str, *, extra: str = "", channel: str | None = None) -> list[Pairing]:
        """Approves the request with that code, and returns the grants that it made.

        `extra` adds the grant "admin" to a user, or "members" to a group. For one that is paired already, `code` may
        also be its id.
        """
        code, kind = code.strip(), {"admin": "user", "members": "group"}.get(extra)
        here = [each for each in self.pairings() if channel in (None, each.channel) and each.kind in ("user", "group")]
        found = [each for each in here if each.code == code.upper() and (not each.approved_at or each.kind == kind)]
        found += [each for each in here if each.subject == code and each.approved_at and each.kind == kind]
        grants = [replace(each, approved_at=time.time()) for each in found[:1] if not each.approved_at]
        grants += [replace(each, kind=extra, approved_at=time.time()) for each in found[:1] if each.kind == kind]
        for grant in grants:
            await self._store.save(grant)
            self._pairings[_key(grant)] = grant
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
        if pairing.kind in ("group", "members"):
            return settings.group(pairing.subject).members or bool({pairing.subject, "*"} & set(settings.allow_groups))
        return bool({pairing.subject, "*"} & {*settings.allow_users, *settings.admins})

    async def sweep(self) -> None:
        for pairing in list(self._pairings.values()):
            if not pairing.is_live and self._pairings.get(_key(pairing)) == pairing:
                await self._forget(pairing)

    def _admits_members(self, channel: str, chat_id: str) -> bool:
        return self._channels.settings(channel).group(chat_id).members or self._grants(channel, "members", chat_id)

    def _grants(self, channel: str, kind: str, subject: str) -> bool:
        pairing = self._pairings.get((channel, kind, subject))
        return bool(pairing and pairing.approved_at)

    async def _forget(self, pairing: Pairing) -> None:
        await self._store.delete(pairing)
        if self._pairings.get(_key(pairing)) == pairing:
            del self._pairings[_key(pairing)]


def _key(pairing: Pairing) -> tuple[str, str, str]:
    return pairing.channel, pairing.kind, pairing.subject
