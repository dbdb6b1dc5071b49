"""Reading JSON in which any field may be missing, of another type, or itself encoded as JSON."""

import json
import re

Fields = dict[str, object]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LATEST_MILLISECOND = 1e14
# Numbers stay as their digits: DingTalk sends either form, and no length of them can fail to convert.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


def decoded(value: object) -> object:
    """What a string holds as JSON, or None if it is not JSON. Other values are decoded already."""
    if not isinstance(value, str):
        return value
    try:
        return _DECODER.decode(value)
    except (ValueError, RecursionError):
        return None


def as_fields(value: object) -> Fields:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[object]:
    value = decoded(value)
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else ""


def first_text(fields: Fields, *keys: str) -> str:
    return next((text for key in keys if (text := as_text(fields.get(key)))), "")


def first_list(fields: Fields, *keys: str) -> list[object]:
    return next((items for key in keys if (items := as_list(fields.get(key)))), [])


def as_seconds(milliseconds: object) -> float:
    """Zero stands for an unknown time."""
    try:
        number = float(as_text(milliseconds))
    except ValueError:
        return 0.0
    return number / 1000 if 0 < number < _LATEST_MILLISECOND else 0.0


def type_of(fields: Fields) -> str:
    return first_text(fields, "msgtype", "msgType", "type")
