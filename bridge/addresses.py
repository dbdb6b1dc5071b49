"""Recognising our own address lines when they come back in what a user wrote."""

import re

MARKER = r"\[(?:图片|文件|语音|视频|Image|File|Audio|Video) \d+\]"
_OUR_ADDRESS = r"(?:/.*/\.dingbridge/c\d+|https?://\S+/files/\d+\.\d+\.[0-9a-f]{40})/\S.*"
_ADDRESS_LINE = re.compile(rf"^{MARKER} {_OUR_ADDRESS}(?:\n|\Z)", re.MULTILINE)


def without_address_lines(text: str) -> str:
    """Removes only lines that give an address of ours; a user's own "[Image 1] /tmp/a.png" stays."""
    stripped = _ADDRESS_LINE.sub("", text)
    return text if stripped == text else stripped.rstrip("\n")
