"""Telling a typed command from words. No I/O."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from bridge.model import Envelope, only_words

DECISIONS = ("approve", "approve-turn", "approve-always", "deny")
_BARE = ("help", "new", "retry", "status", "whoami", "link")


class Command(NamedTuple):
    """`requests` are the ids of those that a decision could mean."""

    name: str
    argument: str = ""
    requests: tuple[str, ...] = ()

    @property
    def turn_id(self) -> int | None:
        reference = re.fullmatch(r"#?t?([0-9]{1,18})", self.argument)
        return int(reference[1]) if reference else None


def parse_command(envelope: Envelope) -> Command | None:
    """With an attachment, or as in "/help me write this", it is a message, so that nothing in it is lost."""
    text = envelope.text
    if not text.startswith(("/", "／")) or not only_words(envelope.parts):
        return None
    name, *rest = unicodedata.normalize("NFKC", text[:200])[1:].lower().split(maxsplit=1) or [""]
    command = Command(name, "".join(rest).strip())
    is_known = name in (*DECISIONS, "stop") or (name in _BARE and not rest) or (name == "retry" and command.turn_id)
    return command if is_known else None


def is_agent_command(envelope: Envelope, listed: Sequence[str]) -> bool:
    """Whether it is one of the agent's own commands that the operator lets through."""
    if not listed or not only_words(envelope.content):
        return False
    first = envelope.text.split(maxsplit=1)[:1]
    return any([f"/{name.removeprefix('/')}"] == first for name in listed)
