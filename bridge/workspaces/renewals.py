"""Decides which of an agent's changes to its login file count as a renewal of the tokens. No I/O."""

import base64
import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

_EXPIRY_KEY = re.compile(r"(?i)expir(?:es|y)(?:_?(?:at|date))?")
_RENEWED_KEY = re.compile(r"(?i)(?:access|refresh|id)(?:_?token)?|expir(?:es|y)(?:_?(?:at|in|date))?|last_refresh")
# A token or a time. It cannot be a URL or a command.
_RENEWED_VALUE = re.compile(r"[\w.~+=-][\w.~+/=-]{0,16383}|\d{4}-\d\d-\d\dT[\d:.+Z-]{1,30}", re.ASCII)
# Agents renew their tokens a few minutes before those expire.
_DUE_BEFORE_EXPIRY = 900
_IN_MILLISECONDS_FROM = 1e11


def renewed(ours: Any, given: Any, theirs: Any, now: float) -> Any:
    """`ours`, with each set of tokens that an agent renewed, if ours are due and still those that it was `given`."""
    if not (isinstance(ours, dict) and isinstance(given, dict) and isinstance(theirs, dict)):
        if isinstance(ours, list) and isinstance(given, list) and isinstance(theirs, list):
            return [renewed(*each, now=now) for each in zip(ours, given, theirs, strict=True)]
        return ours
    result = {key: renewed(value, given.get(key), theirs.get(key), now) for key, value in ours.items()}
    keys = [key for key in ours if _RENEWED_KEY.fullmatch(key) and key in theirs and theirs[key] != given.get(key)]
    if _is_due(ours, now) and all(ours[key] == given.get(key) and _may_replace(ours[key], theirs[key]) for key in keys):
        result |= {key: theirs[key] for key in keys}
    return result


def _is_due(tokens: dict[str, Any], now: float) -> bool:
    """Tokens that give no expiry may be renewed at any time."""
    for expiry in (value for key, value in tokens.items() if _EXPIRY_KEY.fullmatch(key)):
        with suppress(ValueError, TypeError):
            at = datetime.fromisoformat(expiry).timestamp() if isinstance(expiry, str) else float(expiry)
            return (at / 1000 if at >= _IN_MILLISECONDS_FROM else at) - now <= _DUE_BEFORE_EXPIRY
    return True


def _may_replace(old: Any, new: Any) -> bool:
    if isinstance(old, str) and isinstance(new, str):
        return bool(_RENEWED_VALUE.fullmatch(new)) and _account(old) == _account(new)
    return type(old) in (int, float) and type(new) in (int, float) and 0 <= new < 1e18


def _account(token: str) -> tuple[Any, Any] | None:
    """Whom a JSON web token is for. Other tokens do not say."""
    with suppress(ValueError, IndexError, AttributeError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return claims.get("iss"), claims.get("sub")
    return None
