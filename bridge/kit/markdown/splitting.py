"""Cutting a long text into pieces that each fit in one message."""

from collections.abc import Callable, Iterator

from bridge.kit.markdown.blocks import Block, Line, blocks_of
from bridge.kit.markdown.rendering import Tables, is_listed, render, render_block

Size = Callable[[str], int]

_SMALLEST_ROOM = 8
_PAUSES = ("。", "！", "？", "；", ". ", "，", " ")


def split(text: str, *, markdown: bool, tables: Tables, limit: int, size: Size) -> list[str]:
    """Gives pieces of the source. The `size` of each is within `limit`, after `render` if it is markdown.

    `size` is the platform's measure, such as bytes. It counts at least one for each character.
    """
    return _split(text, tables if markdown else None, limit, limit, size)


def _split(text: str, tables: Tables | None, limit: int, room: int, size: Size) -> list[str]:
    if room < _SMALLEST_ROOM or (len(text) <= limit and size(render(text, tables=tables) if tables else text) <= limit):
        return [text]
    packer = _Packer(room, tables, size)
    if tables:
        for block in blocks_of(text):
            packer.add(block)
    else:
        for line in text.split("\n"):
            packer.add(Block("indented", [Line(line, "", line)]))
    packer.finish_piece()
    # A piece can read differently on its own, and then take more than was counted for it.
    return [part for piece in packer.pieces for part in _split(piece, tables, limit, room * 3 // 4, size)]


class _Packer:
    def __init__(self, room: int, tables: Tables | None, size: Size) -> None:
        self._size = size
        self._newline = size("\n")
        self.pieces: list[str] = []
        self._room = room
        self._tables: Tables = tables or "keep"
        self._lines: list[Line] = []
        self._used = 0

    def add(self, block: Block) -> None:
        cost = self._cost(block)
        if cost > self._room:
            self._add_by_line(block)
            return
        if self._used + cost > self._room:
            self._finish_before(cost)
        self._lines += block.lines
        self._used += cost

    def finish_piece(self) -> None:
        lines, self._lines, self._used = self._lines, [], 0
        written = [index for index, line in enumerate(lines) if line.source.strip()]
        if written:
            self.pieces.append("\n".join(_outdented(lines[written[0] : written[-1] + 1])))

    def _finish_before(self, cost: int) -> None:
        """A heading moves on with the block that it introduces."""
        heading = self._lines[-2:]
        carried = self._cost(Block("prose", heading)) if heading and heading[0].source.startswith("#") else self._room
        if carried + cost > self._room or heading[-1].source.strip():
            heading, carried = [], 0
        del self._lines[len(self._lines) - len(heading) :]
        self.finish_piece()
        self._lines, self._used = heading, carried

    def _cost(self, block: Block) -> int:
        gaps = 2 * (self._newline + len(block.lines[0].margin)) if block.kind == "table" else 0
        return self._size(render_block(block, self._tables)) + self._newline + gaps

    def _add_by_line(self, block: Block) -> None:
        frame = _Frame(block, self._tables, self._room, self._size)
        opening = block.lines[: len(frame.head)]
        started = False
        for line in block.lines[len(opening) : len(block.lines) - frame.has_own_tail]:
            for index, part in enumerate(frame.cut(line)):
                cost = frame.cost(part)
                if index or self._used + cost + (0 if started else frame.overhead) > self._room:
                    self._lines += frame.tail if started else []
                    self.finish_piece()
                    started = False
                if not started:
                    self._lines += opening
                    self._used += frame.overhead
                    opening, started = frame.head, True
                self._lines.append(part)
                self._used += cost
        self._lines += frame.tail


class _Frame:
    """The lines that open and close each piece of a block that is too long for one."""

    def __init__(self, block: Block, tables: Tables, room: int, size: Size) -> None:
        self._size = size
        self._newline = size("\n")
        self._block = block
        self._tables = tables
        first, last = block.lines[0], block.lines[-1]
        heads = {"fenced": 1, "table": 2}.get(block.kind, 0)
        self.head = [line._replace(source=line.margin + line.content) for line in block.lines[:heads]]
        self.tail = [Line(first.margin + block.fence, first.margin, block.fence)] if block.fence else []
        self.has_own_tail = bool(block.fence) and len(block.lines) > 1 and last.content.strip() == block.fence
        self.overhead = sum(self._size(line.source) + 2 * self._newline for line in self.head + self.tail)
        if self.overhead > room // 2 or len(block.lines) <= heads + self.has_own_tail:
            self.head, self.tail, self.has_own_tail, self.overhead = [], [], False, 0
            self._block = Block("prose")
        self._room = room - self.overhead

    def cost(self, line: Line) -> int:
        if is_listed(self._block, self._tables):
            return self._size(render_block(Block("table", [*self.head, line]), "list")) + self._newline
        if self._block.kind in ("fenced", "indented"):
            return self._size(line.source) + self._newline
        return self._size(render_block(Block("prose", [line]), "keep")) + 2 * self._newline

    def cut(self, line: Line) -> Iterator[Line]:
        """The line itself, unless it is too long for a piece of its own."""
        if self.cost(line) <= self._room:
            yield line
            return
        # Code has to stay within its quote or list item.
        margin = line.margin if self.tail else ""
        start = 0
        while start < len(line.source):
            lead = margin if start else ""
            part = self._longest_start(line.source[start : start + self._room], lead)
            start += len(part)
            if start < len(line.source) and not self.tail:
                start -= len(part) - len(part := _to_last_pause(part))
            yield Line(lead + part, margin, part)

    def _longest_start(self, text: str, lead: str) -> str:
        while len(text) > 1 and (cost := self.cost(Line(lead + text, "", text))) > self._room:
            text = text[: max(1, len(text) * self._room // cost)]
        return text


def _to_last_pause(text: str) -> str:
    for pause in _PAUSES:
        if (found := text.rfind(pause, len(text) * 3 // 4)) >= 0:
            return text[: found + len(pause)]
    return text


def _outdented(lines: list[Line]) -> Iterator[str]:
    """A piece that starts inside a list item loses that indentation, which would now read as code."""
    indent = _indent_of(lines[0].margin)
    for line in lines:
        if line.source.strip():
            indent = min(indent, _indent_of(line.source))
        yield line.source[indent:]


def _indent_of(text: str) -> int:
    return len(text) - len(text.lstrip(" "))
