"""An agent's markdown as HTML that runs nothing and loads nothing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup, escape

# Beyond this an answer is shown as it was written, since parsing takes about a millisecond a kilobyte.
LONGEST = 60_000
# The parser drops what is nested a hundred deep.
_DEEPEST = 90
_WEB_LINK = re.compile("https?://|mailto:", re.IGNORECASE)


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return _anchor(str(tokens[idx].attrs["href"]))

    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Loading a picture would tell its host whatever the agent put in the address, so it becomes a link."""
        address = str(tokens[idx].attrs["src"])
        return f"{_anchor(address)}{escape(tokens[idx].content or address)}</a>"

    def th_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """The content security policy forbids the inline style with which cells are aligned by default."""
        side = str(tokens[idx].attrs.get("style", "left")).rpartition(":")[2]
        return f'<{tokens[idx].tag} class="{side}">'

    td_open = th_open


def _anchor(address: str) -> str:
    """Agents link to files in their workspace, which a browser cannot open, and must not link to our own pages."""
    if not _WEB_LINK.match(address):
        return "<a>"
    return f'<a href="{escape(address)}" rel="noopener noreferrer nofollow" target="_blank">'


class _TooComplex(Exception):
    """Tables and link references can turn a few kilobytes into hundreds of megabytes."""


def _check_size(state: StateBlock, _start: int, _end: int, _silent: bool) -> bool:
    """A rule that matches nothing, and runs before each block."""
    if len(state.tokens) > LONGEST or state.level > _DEEPEST:
        raise _TooComplex
    return False


_parser = MarkdownIt("js-default", {"breaks": True}, renderer_cls=_Renderer)
_parser.block.ruler.before("table", "size", _check_size)


def _as_written(text: str) -> Markup:
    return Markup('<div class="words">{}</div>').format(text)


@lru_cache(maxsize=48)
def _parsed(text: str) -> Markup:
    with suppress(_TooComplex):
        tokens = _parser.parse(text)
        addresses = (str(value) for token in tokens for child in token.children or () for value in child.attrs.values())
        if len(tokens) <= LONGEST and sum(map(len, addresses)) <= 4 * LONGEST:
            return Markup(_parser.renderer.render(tokens, _parser.options, {}))
    return _as_written(text)


def to_html(text: str) -> Markup:
    if len(text) <= LONGEST:
        return _parsed(text)
    cut = text.rfind("\n", 0, LONGEST) + 1
    return _parsed(text[:cut]) + _as_written(text[cut:])
