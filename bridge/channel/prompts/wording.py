"""The text of a prompt: the sender's words, a marker for each attachment, and the address lines. No I/O."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from bridge.addresses import MARKER, without_address_lines
from bridge.model import Attachment, Envelope, Excerpt, Language, Part, Problem
from bridge.texts import explain, local_time, say

_LONGEST_LABEL = 80
_MENTIONS_NAMED = 50
_HEADINGS = (
    "引用|转发的|收到的数据|来自|管理员的说明|说明结束|背景|你的回答|"
    "Data received|Quoted |Forwarded |From |Operator's|End of instructions|Context|End of context|Your answer"
)
_HEADING = re.compile(rf"\[(?={_HEADINGS})")
_MARKER_OR_HEADING = re.compile(rf"(?={MARKER})\[|{_HEADING.pattern}")


@dataclass(slots=True)
class Item:
    """An attachment as the prompt shows it. A picture can have both a problem and its original's address."""

    kind: str
    number: int
    address: str = ""
    problem: Problem | None = None
    name: str = ""

    def marker(self, language: Language) -> str:
        return say(language, f"marker.{self.kind}", number=self.number)


@dataclass(frozen=True, slots=True)
class Draft:
    """`items` line up with the envelopes' attachments. `earlier` pictures are attached again; `older` are not."""

    envelopes: Sequence[Envelope]
    items: Sequence[Item]
    earlier: Sequence[Item] = ()
    older: Sequence[Item] = ()
    context: Sequence[str] = ()
    instructions: str = ""
    remarks: Sequence[str] = ()
    names_speaker: bool = False
    lacks_vision: bool = False


def prompt_text(draft: Draft, language: Language) -> str:
    items = iter(draft.items)
    lines = list(_address_lines([*draft.items, *draft.earlier, *draft.older], language))
    frames = {"prompt.context": "\n".join(filter(None, draft.context)), "prompt.instructions": draft.instructions}
    opening, blocks = [say(language, key, text=text) for key, text in frames.items() if text], []
    for envelope in draft.envelopes:
        # Where headings name who spoke, nobody's own words may forge one.
        parts = _defused(envelope.content, _HEADING) if draft.names_speaker else envelope.content
        body = _render(parts, items, language, quoted=False)
        if lines:
            body = without_address_lines(body)
        if envelope.mentions:
            names = ",".join(map(label, envelope.mentions[:_MENTIONS_NAMED]))
            body = f"{body}\n{say(language, 'prompt.mentions', names=names)}"
        if draft.names_speaker:
            body = f"{say(language, 'prompt.entry', label=label(envelope.sender.name or envelope.sender.id))}\n{body}"
        blocks.append(body)
    if draft.lacks_vision and any(item.kind == "image" and item.address for item in draft.items):
        blocks.append(say(language, "prompt.no_vision"))
    for key, group in (("prompt.earlier", draft.earlier), ("prompt.older", draft.older)):
        if group:
            blocks.append(say(language, key, markers=" ".join(item.marker(language) for item in group)))
    text = "\n\n".join(block for block in (*blocks, *draft.remarks, "\n".join(lines)) if block)
    # Agents run a leading "/word" as a command of their own, and some trim the text first.
    guard = say(language, "prompt.guard") if re.match(r"[\s\ufeff]*/", text) else ""
    return "\n\n".join([*opening, guard + text])


def _address_lines(items: Iterable[Item], language: Language) -> Iterator[str]:
    for item in items:
        if item.problem:
            missing = say(language, "prompt.missing", reason=explain(language, item.problem))
            known = item.address or label(item.name).strip()
            yield f"{item.marker(language)} {missing}" + (f" ({known})" if known else "")
        elif item.address:
            yield f"{item.marker(language)} {item.address}"


def _render(parts: Sequence[Part], items: Iterator[Item], language: Language, *, quoted: bool) -> str:
    pieces: list[str] = []
    previous: Part | None = None
    for part in parts:
        if isinstance(part, Attachment):
            piece = next(items).marker(language)
        elif isinstance(part, Excerpt):
            piece = _excerpt(part, items, language)
        else:
            piece = part
        if not piece:
            continue
        if isinstance(part, str) and isinstance(previous, str):
            pieces.append(piece)
        elif isinstance(part, Excerpt) or isinstance(previous, Excerpt):
            pieces += ["\n" if quoted else "\n\n", piece]
        else:
            touches = pieces and not pieces[-1][-1].isspace() and not piece[0].isspace()
            pieces += [" ", piece] if touches else [piece]
        previous = part
    return "".join(pieces).strip("\n").rstrip()


def _excerpt(excerpt: Excerpt, items: Iterator[Item], language: Language) -> str:
    """Every line is set off, and what resembles our markers is defused, so none of it can pass for the sender's."""
    parts = _defused(excerpt.parts, _MARKER_OR_HEADING)
    entries = [at for at, part in enumerate(parts) if isinstance(part, Excerpt) and part.kind == "entry"]
    if excerpt.kind == "own_reply" and entries:
        parts.insert(entries[0], "\n" + say(language, "prompt.in_answer_to"))
    body = _render(parts, items, language, quoted=True)
    if not body:
        sent = say(language, "prompt.sent_at", time=local_time(excerpt.sent_at)) if excerpt.sent_at else ""
        body = say(language, "prompt.unavailable") + sent
    heading = say(language, f"prompt.{excerpt.kind}", label=label(excerpt.label))
    return f"{heading}\n{_quoted_lines(body)}"


def as_quotation(text: str) -> str:
    """Someone's words inside the bridge's own, where none of them can pass for a heading or a marker."""
    return _quoted_lines(_MARKER_OR_HEADING.sub("［", text))


def _quoted_lines(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def _defused(parts: Sequence[Part], opening: re.Pattern[str]) -> list[Part]:
    joined: list[Part] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        joined += [opening.sub("［", "".join(map(str, run)))] if is_text else run
    return joined


def label(name: str) -> str:
    one_line = " ".join(name.split())[:_LONGEST_LABEL].translate({ord("["): "［", ord("]"): "］"})
    return f" {json.dumps(one_line, ensure_ascii=False)}" if one_line else ""
