"""The words, links and pictures of cards and shared documents."""

from collections.abc import Iterator
from urllib.parse import parse_qsl

from adapters.dingtalk.parsing.attachments import attachment
from adapters.dingtalk.parsing.values import Fields, as_fields, as_list, first_text
from bridge.model import Attachment, Part

_DEEPEST_NODE = 32
_TEMPLATE_TEXTS = ("msgContent", "staticMsgContent", "markdown", "content", "text", "copy_content")


def read_card(body: Fields) -> list[Part]:
    title, text = first_text(body, "title"), first_text(body, "text", "markdown")
    variables = as_fields(as_fields(body.get("cardData")).get("cardParamMap"))
    link = first_text(body, "biz_custom_action_url")
    lines = [
        "" if title in text else title,
        text or first_text(variables, *_TEMPLATE_TEXTS),
        link,
        *(first_text(as_fields(button), "actionUrl") for button in as_list(body.get("actionUrlItemList"))),
    ]
    parts: list[Part] = [f"{line}\n" for line in lines if line.strip()]
    parts.extend(_read_nodes(body.get("cardContent"), 0))
    query = dict(parse_qsl(link.partition("?")[2]))
    if query.get("route") == "previewDentry" and query.get("type") == "file":
        # A robot has no download code for a drive file.
        parts.append(Attachment("file", {}, first_text({**query, **body}, "fileName", "title")))
    return parts if any(part != "\n" for part in parts) else []


def _read_nodes(nodes: object, depth: int) -> Iterator[Part]:
    for node in map(as_fields, as_list(nodes) or [nodes]):
        kind = first_text(node, "elementType")
        if kind == "IMAGE":
            yield attachment("image", node)
        elif kind == "LINK":
            yield " ".join(dict.fromkeys(filter(None, (first_text(node, "value"), first_text(node, "url", "href")))))
            yield "\n"
        elif kind != "UNKNOWN" and (value := first_text(node, "value")):
            yield value if value.endswith("\n") else f"{value}\n"
        if node.get("children") and depth < _DEEPEST_NODE:
            yield from _read_nodes(node["children"], depth + 1)
