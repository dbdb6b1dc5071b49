"""Whether a file is a whole picture, judged from its bytes."""

import struct
from pathlib import Path

from bridge.media.headers import Source, has_single_scan, identify
from bridge.model import AttachmentError, Problem, StoredFile

_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/pjpeg": "image/jpeg",
    "image/x-png": "image/png",
    "image/x-ms-bmp": "image/bmp",
}


def check_picture(path: Path, max_pixels: int) -> StoredFile:
    """Reads only the header and the end. The dimensions are those stored, before any rotation."""
    with path.open("rb") as file:
        source = Source(file)
        found = identify(source)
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


def is_single_scan_jpeg(path: Path) -> bool:
    """Such a file is decoded in one pass. Any other is held whole, and may ask for thousands of passes."""
    try:
        with path.open("rb") as file:
            return has_single_scan(Source(file))
    except (OSError, ValueError, struct.error):
        return False


def normal_mime_type(label: str) -> str:
    mime_type = label.partition(";")[0].strip().lower()
    return _ALIASES.get(mime_type, mime_type)
