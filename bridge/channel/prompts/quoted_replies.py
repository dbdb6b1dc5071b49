"""Which of our replies a quote means, when the platform gives only the time at which it was sent. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bridge.model import Excerpt
from bridge.records import Message
from bridge.store.quotes import SentReply

_LONGEST_LAG = 30
_NEAR = 2
_CLEAR_LEAD = 0.5
_LETTERS_COMPARED = 30


@dataclass(frozen=True, slots=True)
class Span:
    """When the quoted reply was sent, by our clock."""

    start: float
    end: float

    @classmethod
    def of(cls, quote: Excerpt, quoting: Message) -> Self | None:
        """A message that seems late was either slow to come, or shows that our clock is ahead. This covers both."""
        lag = quoting.received_at - quoting.envelope.created_at
        if not quote.sent_at or abs(lag) > _LONGEST_LAG:
            return None
        return cls(*sorted((quote.sent_at, quote.sent_at + lag)))

    @property
    def searched(self) -> tuple[float, float]:
        return self.start - _NEAR, self.end + _NEAR

    def distance_to(self, sent: SentReply) -> float:
        return max(self.start - sent.at, sent.at - self.end, 0)


def meant_among(near: Sequence[SentReply], quote: Excerpt, span: Span) -> list[SentReply]:
    """Replies of one turn, or none if another turn's could be meant as well."""
    near = [each for each in near if not (quote.receipt and each.receipt)]
    if words := _letters("".join(part for part in quote.parts if isinstance(part, str)))[:_LETTERS_COMPARED]:
        near = [each for each in near if _is_within(words, _letters(each.reply.text))]
    elif not quote.parts:
        # Platforms leave out the content of formatted text, which notices are not.
        near = [each for each in near if each.reply.kind == "answer"] or near
    if not near:
        return []
    nearest = min(near, key=span.distance_to)
    close = [each for each in near if span.distance_to(each) < span.distance_to(nearest) + _CLEAR_LEAD]
    return close if len({each.reply.turn_id or each.reply.id for each in close}) == 1 else []


def _letters(text: str) -> str:
    """Without the markup, which a quote may have lost."""
    return "".join(filter(str.isalnum, text))


def _is_within(quoted: str, sent: str) -> bool:
    """Half is enough, since a quote may begin with a mention or a title."""
    half = (len(quoted) + 1) // 2
    return quoted[:half] in sent or quoted[-half:] in sent
