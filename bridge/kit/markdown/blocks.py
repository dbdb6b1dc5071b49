"""Tells code and tables from prose, in one pass over the lines and by CommonMark's rules."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

_DEEPEST_NESTING = 16
_QUOTE = re.compile(r" {0,3}> ?")
_LIST_ITEM = re.compile(r" {0,3}(?:[-+*]|(\d{1,9})[.)])(?: {1,4}(?=[^ ])| |$)")
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})")
_HEADING = re.compile(r" {0,3}#{1,6}(?: |$)")
_RULE = re.compile(r" {0,3}([-*_])(?: *+\1){2,}+ *$")
_UNDERLINE = re.compile(r" {0,3}(?:=+|-+) *$")
_DELIMITER_CELL = re.compile(r":?-+:?")
PIPE = re.compile(r"(?<!\\)\|")

Kind = Literal["blank", "prose", "single", "indented", "fenced", "table"]


class Line(NamedTuple):
    """`margin` continues the quotes and list items around the line, and `content` is what lies within them."""

    source: str
    margin: str
    content: str


@dataclass(slots=True)
class Block:
    """A "single" is a heading or a rule. `fence` is the run of backticks or tildes that opens fenced code."""

    kind: Kind
    lines: list[Line] = field(default_factory=list)
    fence: str = ""
    closed: bool = False


def cells_of(row: str) -> list[str]:
    cells = [cell.strip() for cell in PIPE.split(row.strip())]
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def blocks_of(text: str) -> list[Block]:
    """Every line of the text is in exactly one block."""
    scanner = _Scanner()
    for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        scanner.take(line)
    return scanner.blocks


class _Scanner:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._margins: list[str] = []

    def take(self, source: str) -> None:
        last = self.blocks[-1] if self.blocks else Block("blank")
        kept, content = self._continued(source.expandtabs(4))
        inside = len(kept) == len(self._margins)
        if inside and last.fence and not last.closed:
            last.lines.append(Line(source, "".join(kept), content))
            closing = _FENCE.match(content)
            last.closed = bool(closing and closing[1].startswith(last.fence) and not content[closing.end() :].strip())
            return
        last.closed = True
        opened, content = _opened(content, _DEEPEST_NESTING - len(kept), in_prose=inside and last.kind == "prose")
        line = Line(source, "".join(kept + opened), content)
        before = "blank" if opened or (not inside and last.kind != "prose") else last.kind
        kind = _kind_of(content, before, inside)
        if kind == before == "prose":
            if inside and _is_table_head(last.lines[-1].content, content):
                self._start_table(line)
            else:
                last.lines.append(line)
            return
        self._margins = kept + opened
        if kind == before and kind in ("table", "indented"):
            last.lines.append(line)
        else:
            fence = _FENCE.match(content)
            self.blocks.append(Block(kind, [line], fence[1] if fence else ""))

    def _continued(self, content: str) -> tuple[list[str], str]:
        for depth, margin in enumerate(self._margins):
            if margin == "> " and (quote := _QUOTE.match(content)):
                content = content[quote.end() :]
            elif margin != "> " and (content.startswith(margin) or not content.strip(" ")):
                content = content[len(margin) :]
            else:
                return self._margins[:depth], content
        return self._margins, content

    def _start_table(self, delimiter: Line) -> None:
        header = self.blocks[-1].lines.pop()
        if not self.blocks[-1].lines:
            self.blocks.pop()
        self.blocks.append(Block("table", [header, delimiter]))


def _opened(content: str, most: int, *, in_prose: bool) -> tuple[list[str], str]:
    margins: list[str] = []
    while len(margins) < most and not _RULE.match(content):
        if match := _QUOTE.match(content):
            margins.append("> ")
        elif match := _LIST_ITEM.match(content):
            if in_prose and not margins and (match[1] not in (None, "1") or not content[match.end() :].strip()):
                break
            margins.append(" " * (match.end() + (not match[0].endswith(" "))))
        else:
            break
        content = content[match.end() :]
    return margins, content


def _kind_of(content: str, before: Kind, inside: bool) -> Kind:
    if not content.strip(" "):
        return "blank"
    if content.startswith("    "):
        return "prose" if before == "prose" else "indented"
    if _FENCE.match(content):
        return "fenced"
    if _HEADING.match(content) or _RULE.match(content) or (before == "prose" and inside and _UNDERLINE.match(content)):
        return "single"
    return "table" if before == "table" and "|" in content else "prose"


def _is_table_head(header: str, delimiter: str) -> bool:
    if "|" not in delimiter or "|" not in header or header.startswith("    "):
        return False
    cells = cells_of(delimiter)
    return bool(cells) and all(map(_DELIMITER_CELL.fullmatch, cells)) and len(cells) == len(cells_of(header))
