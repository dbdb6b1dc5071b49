"""Whether a file is a whole picture, judged from its bytes."""

import re
import struct
from pathlib import Path

from bridge.media.headers import Source, identify
from bridge.model import AttachmentError, Problem, StoredFile

_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/pjpeg": "image/jpeg",
    "image/x-png": "image/png",
    "image/x-ms-bmp": "image/bmp",
}
# JPEG XL and JPEG 2000, each bare and in its container, Photoshop, OpenEXR, JPEG XR, an icon, QOI, Netpbm and SVG.
_OTHER_FORMATS = re.compile(
    rb"\xff\x0a|\0\0\0\x0cJXL |\xff\x4f\xff\x51|\0\0\0\x0cjP  |8BPS|v/1\x01|II\xbc|\0\0\x01\0|qoif|P[1-7]\s"
    rb"|\s*(?:<[?!][^>]*>\s*)*<svg\b"
)


def check_picture(path: Path, max_pixels: int) -> StoredFile:
    """Reads only the header and the end. The dimensions are those stored, before any rotation."""
    with path.open("rb") as file:
        source = Source(file)
        found = identify(source)
        if not found and _OTHER_FORMATS.match(source.read(0, 1024)):
            raise AttachmentError(Problem.UNSUPPORTED, f"{source.size} bytes in a format that has no decoder")
        if not found:
            raise AttachmentError(Problem.NOT_A_PICTURE, f"{source.size} bytes in no picture format")
        mime_type, read_dimensions = found
        try:
            width, height = read_dimensions(source)
        except (ValueError, struct.error) as error:
            raise AttachmentError(Problem.DAMAGED, f"{mime_type}: {error}", transient=True) from None
    if width <= 0 or height <= 0:
        raise AttachmentError(Problem.DAMAGED, f"{mime_type}: no dimensions", transient=True)
    if width * height > max_pixels:
        raise AttachmentError(Problem.TOO_MANY_PIXELS, f"{width} x {height}")
    return StoredFile(path, mime_type, source.size, width, height)


def normal_mime_type(label: str) -> str:
    mime_type = label.partition(";")[0].strip().lower()
    return _ALIASES.get(mime_type, mime_type)
