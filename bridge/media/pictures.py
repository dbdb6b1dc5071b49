"""Whether a file is a whole picture, judged from its bytes."""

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
# JPEG XL and JPEG 2000, each bare and in its container, Photoshop and OpenEXR.
_OTHER_FORMATS = (b"\xff\x0a", b"\0\0\0\x0cJXL ", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ", b"8BPS", b"v/1\x01")


def check_picture(path: Path, max_pixels: int) -> StoredFile:
    """Reads only the header and the end. The dimensions are those stored, before any rotation."""
    with path.open("rb") as file:
        source = Source(file)
        found = identify(source)
        if not found and source.read(0, 12).startswith(_OTHER_FORMATS):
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
