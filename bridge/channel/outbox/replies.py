"""Addressing text and files to a chat."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

from bridge.channel.registries import Channel
from bridge.model import Ask, Chat, Envelope, Json, OutboundFile, Reply, Sender


@dataclass(frozen=True, slots=True)
class Addressee:
    """Builds the replies to one person or group, cut to the size that the channel can send."""

    channel: Channel
    chat: Chat
    recipient: Sender | None
    route: Json
    turn_id: int | None = None
    message_id: str = ""
    also_mention: tuple[str, ...] = ()

    @classmethod
    def of(cls, channel: Channel, envelope: Envelope, turn_id: int | None = None) -> Self:
        if trigger := envelope.trigger:
            recipient = None if trigger.is_ownerless else envelope.sender
            return cls(channel, envelope.chat, recipient, envelope.route, turn_id, "", trigger.mentions)
        return cls(channel, envelope.chat, envelope.sender, envelope.route, turn_id, envelope.message_id)

    @classmethod
    def privately(cls, channel: Channel, user_id: str) -> Self:
        return cls(channel, Chat(""), Sender(user_id), {})

    def notice(self, text: str, ask: Ask | None = None) -> list[Reply]:
        replies = self._pieces("notice", text)
        return [*replies[:-1], replace(replies[-1], ask=ask)] if ask else replies

    def answer(self, markdown: str) -> list[Reply]:
        return self._pieces("answer", markdown)

    def file(self, file: OutboundFile) -> Reply:
        return replace(self._reply("answer"), file=replace(file, name=self.channel.host.mask(file.name)))

    def _pieces(self, kind: Literal["answer", "notice"], text: str) -> list[Reply]:
        pieces = self.channel.split(self.channel.host.mask(text), markdown=kind == "answer")
        mention = self.chat.is_group and self.recipient is not None
        return [
            replace(
                self._reply(kind),
                text=piece,
                mention=mention and index == 0,
                whole=len(pieces) == 1,
                also_mention=() if index else self.also_mention,
            )
            for index, piece in enumerate(pieces)
        ]

    def _reply(self, kind: Literal["answer", "notice"]) -> Reply:
        address = (self.chat, self.recipient, self.route)
        return Reply(secrets.token_hex(12), *address, kind, turn_id=self.turn_id, message_id=self.message_id)


def private_notices(channel: Channel, user_ids: Iterable[str], text: str) -> list[Reply]:
    return [reply for user_id in user_ids for reply in Addressee.privately(channel, user_id).notice(text)]
