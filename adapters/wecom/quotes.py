"""Recognises a quote of our own message. WeCom passes on only its words: no id, no author and no time."""

import hashlib
import html
from dataclasses import replace

from bridge.kit.notes import BatchedNote, BestEffortNotes
from bridge.model import Envelope, Reply

_REMEMBERED = 500
_LETTERS_COMPARED = 200
_SAVED_WITHIN = 5


class SentTexts:
    """The receipt of each recent text, by a digest of its chat and its first letters."""

    def __init__(self, notes: BestEffortNotes) -> None:
        self._receipts: dict[str, str] = {}
        self.note = BatchedNote(notes, "sent", lambda: list(self._receipts.items()))

    async def load(self) -> None:
        self._receipts = dict(await self.note.load() or ()) | self._receipts

    def add(self, chat_id: str, content: str, reply: Reply) -> None:
        """Words that were sent twice have no receipt, since a quote could mean either."""
        if key := _digest(chat_id, content):
            self._receipts[key] = reply.id if self._receipts.pop(key, reply.id) == reply.id else ""
            if len(self._receipts) > _REMEMBERED:
                del self._receipts[next(iter(self._receipts))]
            self.note.save_within(_SAVED_WITHIN)

    def with_own_quote_marked(self, envelope: Envelope) -> Envelope:
        if not (quote := envelope.quote):
            return envelope
        words = "".join(part for part in quote.parts if isinstance(part, str))
        if not (receipt := self._receipts.get(_digest(envelope.chat.id, words))):
            return envelope
        return replace(envelope, quote=replace(quote, kind="own_reply", receipt=receipt))


def _digest(chat_id: str, text: str) -> str:
    """Of letters only, since a quote may have lost its markup. Empty if there are none."""
    letters = "".join(filter(str.isalnum, html.unescape(text)))[:_LETTERS_COMPARED]
    return letters and hashlib.sha256(f"{chat_id}\n{letters}".encode()).hexdigest()[:16]
