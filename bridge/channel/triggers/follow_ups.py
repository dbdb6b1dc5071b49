"""Taking a message that follows a hook's answer in a group as a reply to it, even with no quote.

The hook's turn ran in a conversation of its own, which the person's agent has never seen.
"""

from dataclasses import replace
from pathlib import Path

from bridge.channel.fetching.downloads import Downloads
from bridge.channel.prompts.quotes import Quotes
from bridge.model import Excerpt
from bridge.settings import Limits
from bridge.store.quotes import QuotedMessages
from bridge.store.records import Turn
from bridge.store.triggers import TriggerRecords

_REPLY_WITHIN = 900


class QuotesAndFollowUps(Quotes):
    def __init__(self, quoted: QuotedMessages, records: TriggerRecords) -> None:
        super().__init__(quoted)
        self._records = records

    async def fill_in(self, turn: Turn, downloads: Downloads, folder: Path, limits: Limits) -> None:
        conversation, last = turn.conversation, turn.messages[-1]
        if conversation.is_group and conversation.owner and _may_be_a_reply(turn):
            between = (last.received_at - _REPLY_WITHIN, last.received_at)
            if receipt := await self._records.last_answer_to_nobody(
                conversation.channel, conversation.chat_id, *between
            ):
                last.envelope = replace(last.envelope, quote=Excerpt("own_reply", receipt=receipt))
        await super().fill_in(turn, downloads, folder, limits)


def _may_be_a_reply(turn: Turn) -> bool:
    """A quote says what is meant, and one of the agent's own commands goes as typed."""
    envelopes = [message.envelope for message in turn.messages]
    return not any(each.trigger or each.quote or each.text.startswith("/") for each in envelopes)
