"""Which variant of its format a picture is, judged from the header. One that cannot be read counts as unusual."""

import struct
from collections.abc import Callable

from bridge.media.headers import JPEG_FRAMES, MOST_SEGMENTS, Source, jpeg_segments
from bridge.model import StoredFile

_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_JPEG_EXIF = 0xE1
_EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION = 0x0112
_WEBP_ANIMATION = 0x02


def is_single_scan_jpeg(picture: StoredFile) -> bool:
    """Such a file is decoded in one pass. Any other is held whole, and may ask for thousands of passes."""
    return _holds(_has_single_scan, picture)


def is_read_alike_everywhere(picture: StoredFile) -> bool:
    """For a JPEG, PNG or WebP. Some servers ignore a rotation tag, and misread CMYK, 16 bits or an animation."""
    checks = {"image/jpeg": _is_plain_jpeg, "image/png": _is_plain_png, "image/webp": _is_plain_webp}
    return _holds(checks[picture.mime_type], picture)


def _holds(check: Callable[[Source], bool], picture: StoredFile) -> bool:
    try:
        with picture.path.open("rb") as file:
            return check(Source(file))
    except (OSError, ValueError, struct.error):
        return False


def _has_single_scan(source: Source) -> bool:
    segments = list(jpeg_segments(source))
    frames = [(marker, source.read(start + 5, 1)) for marker, start, _ in segments if marker in JPEG_FRAMES]
    colours_in_scan = source.read(segments[-1][1], 1)
    return len(frames) == 1 and frames[0][0] in _SEQUENTIAL and frames[0][1] == colours_in_scan


def _is_plain_jpeg(source: Source) -> bool:
    for marker, start, end in jpeg_segments(source):
        if marker in JPEG_FRAMES:
            bits, colours = source.unpack(">B4xB", start)
            if marker not in (*_SEQUENTIAL, _PROGRESSIVE) or bits != 8 or colours not in (1, 3):
                return False
        elif marker == _JPEG_EXIF and _is_turned(source.read(start, max(0, end - start))):
            return False
    return True


def _is_plain_png(source: Source) -> bool:
    offset = 8
    for _ in range(MOST_SEGMENTS):
        length, name = source.unpack(">I4s", offset)
        if name == b"IEND":
            return source.read(24, 1) != bytes([16])
        if name == b"eXIf" and _is_turned(source.read(offset + 8, length)):
            return False
        offset += 12 + length
    return False


def _is_plain_webp(source: Source) -> bool:
    offset, end = 12, 8 + source.unpack("<I", 4)[0]
    for _ in range(MOST_SEGMENTS):
        if offset >= end:
            return True
        name, length, flags = source.unpack("<4sIB", offset)
        if name == b"VP8X" and flags & _WEBP_ANIMATION:
            return False
        if name == b"EXIF" and _is_turned(source.read(offset + 8, length)):
            return False
        offset += 8 + length + length % 2
    return False


def _is_turned(exif: bytes) -> bool:
    """Metadata that is broken, or is not EXIF, turns nothing."""
    exif = exif.removeprefix(_EXIF_PREFIX)
    try:
        order = {b"II": "<", b"MM": ">"}[exif[:2]]
        (directory,) = struct.unpack_from(f"{order}I", exif, 4)
        for index in range(struct.unpack_from(f"{order}H", exif, directory)[0]):
            tag, value = struct.unpack_from(f"{order}H6xH", exif, directory + 2 + 12 * index)
            if tag == _ORIENTATION:
                return value in range(2, 9)
    except (KeyError, struct.error):
        pass
    return False
