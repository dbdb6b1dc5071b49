"""Commands about people: who they are, and who is let in."""

import re
from collections.abc import Callable
from unicodedata import normalize

from bridge.channel.access import Access
from bridge.channel.admission import Admission
from bridge.channel.commands.table import CommandCall, command
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.literal import literal
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels

_MEMBERS = ("members", "成员")


class PeopleCommands:
    """`share_path` gives the path of a read-only link to a conversation, or None if no console is installed."""

    def __init__(
        self,
        channels: Channels,
        access: Access,
        admission: Admission,
        delivery: Delivery,
        share_path: Callable[[int], str | None],
    ) -> None:
        self._channels = channels
        self._access = access
        self._admission = admission
        self._delivery = delivery
        self._share_path = share_path

    @command("whoami", is_reserved=True)
    async def whoami(self, call: CommandCall) -> str:
        envelope = call.message.envelope
        lines = [call.say("whoami.id", id=envelope.sender.id)]
        if call.is_from_admin:
            lines.append(call.say("whoami.admin"))
        if envelope.chat.is_group:
            lines.append(call.say("whoami.group", id=envelope.chat.id))
        return "\n".join(lines)

    @command("link", is_reserved=True, works=lambda _, call: bool(call.settings.public_url))
    async def link(self, call: CommandCall) -> str:
        envelope, channel = call.message.envelope, self._channels[call.typed.channel]
        if not call.settings.public_url or not (path := self._share_path(call.conversation.id)):
            return call.say("link.unset")
        text = call.say("link.url", url=call.settings.public_url + path)
        if not envelope.chat.is_group:
            return text
        await self._delivery.post(channel.name, None, Addressee.privately(channel, envelope.sender.id).notice(text))
        return call.say("link.sent")

    @command("admit", argument=".*", admins_only=True)
    async def admit(self, call: CommandCall) -> str:
        """With no code it lists the open requests, though not in a group, where that would show who has asked."""
        channel, words = call.typed.channel, re.findall(r"成员|[A-Za-z0-9]+", normalize("NFKC", call.typed.argument))
        codes = [word for word in words if word.lower() not in _MEMBERS]
        if not codes:
            waiting = [each for each in self._access.pairings() if each.channel == channel and not each.approved_at]
            if call.message.envelope.chat.is_group:
                return call.say("admit.how")
            return self._admission.describe(waiting) if waiting else call.say("admit.none")
        lines = []
        for code in codes:
            grants = await self._admission.admit(code, extra="members" if codes != words else "", channel=channel)
            name = literal(grants[0].label or grants[0].subject, 40) if grants else ""
            lines.append(call.say("admit.done", name=name) if grants else call.say("admit.unknown", code=code[:20]))
        return "\n".join(lines)
