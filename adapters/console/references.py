"""The ids in the console's URLs. Only text that matches these patterns ever reaches a query or a path."""

import re

from adapters.console.refusal import Refusal
from bridge.model import conversation_key

NUMBER = "[1-9][0-9]{0,17}"
CONVERSATION = f"c{NUMBER}"
TURN = f"T{NUMBER}"
# An upload, an attachment of a recorded message, or a file that the agent sent back.
UPLOAD = "u[0-9a-f]{24}"
FILE = f"{UPLOAD}|[ar]{NUMBER}"
_REFERENCE = re.compile(f"dingbridge://({CONVERSATION})/({FILE})")
WORKSPACE = "[a-z0-9-]{1,80}"
# A reference as people are given it, or copied with the brackets and the word before it.
_NAMED_TURN = re.compile(rf"[(（]?(?:ref\.?|编号)? *({TURN})[)）]?", re.IGNORECASE)


def number_in(identifier: str) -> int:
    return int(identifier[1:])


def conversation_path(conversation_id: int) -> str:
    return f"/conversations/{conversation_key(conversation_id)}"


def reference_to(conversation_id: int, file_id: str) -> str:
    return f"dingbridge://{conversation_key(conversation_id)}/{file_id}"


def parse_reference(reference: str) -> tuple[int, str]:
    """The ids of the conversation and of the file."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise Refusal(422, "bad_reference")
    return number_in(match[1]), match[2]


def turn_named_by(search: str) -> int | None:
    match = _NAMED_TURN.fullmatch(search)
    return number_in(match[1]) if match else None
