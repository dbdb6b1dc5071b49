"""Markdown as chat clients need it. Code passes byte for byte."""

import re
from collections import defaultdict, deque
from itertools import zip_longest
from typing import Literal

from bridge.kit.markdown.blocks import PIPE, Block, Line, blocks_of, cells_of

Tables = Literal["keep", "list"]

_LINE_BREAK = "  \n"
# A list repeats the header in every row, so a longer one would swell the answer.
_LONGEST_LISTED_HEADER = 400
_BACKTICKS = re.compile(r"`+")
_INLINE = re.compile(r"\\[\\`]|`+|<(?:https?://|mailto:)[^\s<>`]*>|(?P<tag>\\?<(?=[A-Za-z/!?]))")
_TAG = re.compile(r"<[A-Za-z/!?]")
_CELL_BREAK = re.compile(r"(`[^`]*`)|<br ?/?>", re.IGNORECASE)


def render(text: str, *, tables: Tables) -> str:
    """Keeps line breaks, shows raw HTML as text, and sets tables apart or turns them into lists."""
    blocks = blocks_of(text)
    rendered: list[str] = []
    open_list: str | None = None
    for index, block in enumerate(blocks):
        if index and _needs_gap(blocks[index - 1], block):
            rendered.append(min(blocks[index - 1].lines[-1].margin, block.lines[0].margin, key=len).rstrip())
        elif index and _leads_into_list(blocks[index - 1], block):
            rendered[-1] = rendered[-1].rstrip(" ") + "  "
        if block.kind != "blank":
            if open_list is not None and block.lines[0].source.expandtabs(4).startswith(f"{open_list}  "):
                # Ends the list that a table became, or the indented lines would join its last item.
                rendered += [f"{open_list}&nbsp;", open_list.rstrip()]
            open_list = block.lines[1].margin if is_listed(block, tables) else None
        rendered.append(render_block(block, tables))
    return _without_html("\n".join(rendered))


def _without_html(text: str) -> str:
    """Gives a full parser the last word on what is code, since in odd markdown it can differ from `blocks_of`."""
    while _TAG.search(text) and (numbers := _lines_with_html(text)):
        lines = enumerate(text.split("\n"))
        text = "\n".join(line.replace("<", "&lt;") if number in numbers else line for number, line in lines)
    return text


def _lines_with_html(text: str) -> set[int]:
    from markdown_it import MarkdownIt  # Few answers need it, and importing it would slow the start.

    return {
        number
        for token in MarkdownIt("commonmark").enable("table").parse(text)
        if token.map and any(each.type.startswith("html") for each in (token, *(token.children or ())))
        for number in range(*token.map)
    }


def render_block(block: Block, tables: Tables) -> str:
    if block.kind == "table":
        return _as_list(block) if is_listed(block, tables) else "\n".join(_inert_row(row) for row in block.lines)
    if block.kind in ("prose", "single"):
        *broken, last = (line.source for line in block.lines)
        return _inert(_LINE_BREAK.join([*(line.rstrip(" ") for line in broken), last]))
    return "\n".join(line.source for line in block.lines)


def is_listed(block: Block, tables: Tables) -> bool:
    has_rows = block.kind == "table" and len(block.lines) > 2
    return tables == "list" and has_rows and len(block.lines[0].content) <= _LONGEST_LISTED_HEADER


def _needs_gap(before: Block, after: Block) -> bool:
    kinds = (before.kind, after.kind)
    return "table" in kinds and "blank" not in kinds


def _leads_into_list(before: Block, after: Block) -> bool:
    """Not every client lets a list or a quote interrupt a paragraph."""
    return before.kind == "prose" and not before.lines[0].margin and bool(after.lines[0].margin)


def _inert(text: str) -> str:
    """Escapes what would open a tag, outside code spans."""
    if "<" not in text:
        return text
    runs: defaultdict[int, deque[int]] = defaultdict(deque)
    for run in _BACKTICKS.finditer(text):
        runs[len(run[0])].append(run.end())
    pieces, copied, position = [], 0, 0
    while match := _INLINE.search(text, position):
        position = match.end()
        if match["tag"]:
            pieces += [text[copied : match.start()], "&lt;"]
            copied = position
        elif match[0].startswith("`"):
            ends = runs[len(match[0])]
            while ends and ends[0] <= position:
                ends.popleft()
            position = ends[0] if ends else position
    return "".join([*pieces, text[copied:]])


def _unbroken(cell: str) -> str:
    """Agents write <br> in cells, which cannot hold a line break."""
    return _CELL_BREAK.sub(lambda match: match[1] or " ", cell)


def _inert_row(row: Line) -> str:
    return "|".join(_inert(_unbroken(cell)) for cell in PIPE.split(row.source))


def _as_list(table: Block) -> str:
    header, delimiter, *rows = table.lines
    names = cells_of(header.content)
    items = []
    for row in rows:
        cells = cells_of(row.content)
        pairs = zip_longest(names[: len(cells)], cells, fillvalue="")
        fields = [_unbroken(f"{name}: {cell}" if name else cell).replace("\\|", "|") for name, cell in pairs if cell]
        items.append(_inert(f"{delimiter.margin}- " + f"{_LINE_BREAK}{delimiter.margin}  ".join(fields)))
    return "\n".join(items)
