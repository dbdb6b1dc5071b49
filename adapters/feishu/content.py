"""The posts and cards that the robot sends, and Feishu's markdown. No I/O."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bridge.kit.calls import to_json
from bridge.kit.markdown import rendering, splitting
from bridge.kit.markdown.blocks import blocks_of
from bridge.model import Ask, Json

# A request may have 30 kB, in which styling counts for more than its length.
MESSAGE_BYTES = 20_000
TABLES_PER_CARD = 3
_LINK_OR_CODE = re.compile(r"`[^`]*`|!?\[([^\[\]]*)\]\(([^()\s]*)\)")
_QUOTES = len('"\\"\\""')


class Content(NamedTuple):
    """`kind` is a `msg_type`."""

    kind: str
    body: Json


def split(text: str, *, markdown: bool, limit: int = MESSAGE_BYTES) -> list[str]:
    return splitting.split(text, markdown=markdown, tables="list", limit=limit, size=_size)


def card_markdown(text: str) -> str:
    return _rendered(text, "keep" if _tables_in(text) <= TABLES_PER_CARD else "list")


def answer_forms(text: str, mentioned: Sequence[str]) -> Iterator[Content]:
    """The ways to send an answer, best first. Only a card draws tables."""
    if 0 < _tables_in(text) <= TABLES_PER_CARD:
        mention = "".join(f"<at id={user}></at>" for user in mentioned if re.fullmatch(r"[\w-]+", user))
        yield card(markdown_element(f"{mention}\n\n" * bool(mention) + card_markdown(text)))
    yield _post({"tag": "md", "text": _rendered(text, "list")}, mentioned)
    yield literal(text, mentioned)


def literal(text: str, mentioned: Sequence[str]) -> Content:
    """A post, because a message of the kind "text" obeys tags and links."""
    return _post({"tag": "text", "text": text}, mentioned)


def card(*elements: Json) -> Content:
    return Content("interactive", {"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}})


def markdown_element(markdown: str) -> Json:
    return {"tag": "markdown", "content": markdown}


def literal_element(text: str) -> Json:
    return {"tag": "div", "text": {"tag": "plain_text", "content": text}}


def button(label: str, value: Json) -> Json:
    text = {"tag": "plain_text", "content": label}
    return {"tag": "button", "text": text, "behaviors": [{"type": "callback", "value": value}]}


def ask_card(text: str, ask: Ask) -> Content:
    buttons = (button(choice.label, {"ask": ask.id, "choice": choice.value}) for choice in ask.choices)
    return card(literal_element(text), *buttons)


def _post(element: Json, mentioned: Sequence[str]) -> Content:
    mention = [[{"tag": "at", "user_id": user} for user in mentioned]] if mentioned else []
    return Content("post", {"zh_cn": {"content": [*mention, [element]]}})


def _size(text: str) -> int:
    """Content is JSON within a JSON string, so it is escaped twice."""
    return len(to_json(to_json(text)).encode(errors="replace")) - _QUOTES


def _tables_in(text: str) -> int:
    return sum(block.kind == "table" for block in blocks_of(text)) if "|" in text else 0


def _rendered(text: str, tables: rendering.Tables) -> str:
    if "](" in text:
        text = "\n".join(
            line.source if block.kind in ("fenced", "indented") else _LINK_OR_CODE.sub(_acceptable, line.source)
            for block in blocks_of(text)
            for line in block.lines
        )
    return rendering.render(text, tables=tables)


def _acceptable(link: re.Match[str]) -> str:
    """Feishu refuses a picture that was not uploaded, and a link that is not to the web."""
    label, target = link.groups()
    if target is None:
        return link[0]
    return f"[{label or target}]({target})" if re.match("https?://", target) else f"{label} ({target})".lstrip()
