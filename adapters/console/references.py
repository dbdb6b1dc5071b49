"""The ids in the console's URLs. Only text that matches these patterns ever reaches a query or a path."""

import re

from adapters.console.refusal import Refusal
from bridge.model import conversation_key

_NUMBER = "[1-9][0-9]{0,17}"
CONVERSATION = f"c{_NUMBER}"
TURN = f"T{_NUMBER}"
# An upload, an attachment of a recorded message, or a file that the agent sent back.
UPLOAD = "u[0-9a-f]{24}"
FILE = f"{UPLOAD}|[ar]{_NUMBER}"
_REFERENCE = re.compile(f"dingbridge://({CONVERSATION})/({FILE})")


def number_in(identifier: str) -> int:
    return int(identifier[1:])


def conversation_path(conversation_id: int) -> str:
    return f"/conversations/{conversation_key(conversation_id)}"


def reference_to(conversation_id: int, file_id: str) -> str:
    return f"dingbridge://{conversation_key(conversation_id)}/{file_id}"


def file_in(reference: str, conversation_id: int) -> str:
    """The id of the file, provided that the reference belongs to this conversation."""
    match = _REFERENCE.fullmatch(reference)
    if not match or number_in(match[1]) != conversation_id:
        raise Refusal(422, "bad_reference")
    return match[2]
