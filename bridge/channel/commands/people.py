"""Commands that tell people about themselves."""

from collections.abc import Callable

from bridge.channel.access import Access
from bridge.channel.commands.table import Call, command
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels


class PeopleCommands:
    """`share_path` gives the path of a read-only link to a conversation, or None if no console is installed."""

    def __init__(
        self, channels: Channels, access: Access, delivery: Delivery, share_path: Callable[[int], str | None]
    ) -> None:
        self._channels = channels
        self._access = access
        self._delivery = delivery
        self._share_path = share_path

    @command("whoami")
    async def whoami(self, call: Call) -> str:
        envelope = call.message.envelope
        lines = [call.say("whoami.id", id=envelope.sender.id)]
        if envelope.sender.id in self._access.admins(call.typed.channel):
            lines.append(call.say("whoami.admin"))
        if envelope.chat.is_group:
            lines.append(call.say("whoami.group", id=envelope.chat.id))
        return "\n".join(lines)

    @command("link")
    async def link(self, call: Call) -> str:
        envelope, channel = call.message.envelope, self._channels[call.typed.channel]
        if not call.settings.public_url or not (path := self._share_path(call.conversation.id)):
            return call.say("link.unset")
        text = call.say("link.url", url=call.settings.public_url + path)
        if not envelope.chat.is_group:
            return text
        await self._delivery.post(channel.name, None, Addressee.privately(channel, envelope.sender.id).notice(text))
        return call.say("link.sent")
