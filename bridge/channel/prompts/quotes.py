"""Filling in quotes, which platforms often hand over without their content."""

from dataclasses import replace

from bridge.records import Message
from bridge.store.quotes import QuotedMessages
from bridge.store.records import Turn

_CLOCKS_AGREE_WITHIN = 2


class Quotes:
    def __init__(self, quoted: QuotedMessages) -> None:
        self._quoted = quoted

    async def completed(self, turn: Turn) -> list[Message]:
        """The turn's messages with their quotes filled in. The attachments of each still line up with its envelope."""
        return [await self._with_own_reply(turn, message) for message in turn.messages]

    async def _with_own_reply(self, turn: Turn, message: Message) -> Message:
        envelope, excerpt = message.envelope, message.envelope.quote
        if not excerpt or excerpt.kind != "own_reply" or excerpt.parts:
            return message
        clocks_agree = abs(message.received_at - envelope.created_at) < _CLOCKS_AGREE_WITHIN
        text = await self._quoted.sent_text(
            turn.conversation.channel, envelope.chat.id, excerpt.receipt, excerpt.sent_at if clocks_agree else 0
        )
        return replace(message, envelope=replace(envelope, quote=replace(excerpt, parts=(text,)))) if text else message
