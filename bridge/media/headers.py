"""Reads the dimensions of each picture format and makes sure that the file is whole, without decoding it.

A reader raises ValueError or struct.error for a file that is cut short or malformed.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

Dimensions = tuple[int, int]

MOST_SEGMENTS = 10_000
_MOST_GIF_BLOCKS = 1_000_000
_MOST_METADATA_BYTES = 4 << 20
_SEARCH_STEP = 16 << 10
JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN = 0xDA
_TIFF_NUMBERS = {3: "H", 4: "I", 16: "Q"}
_TIFF_WIDTH, _TIFF_HEIGHT = 256, 257
_TIFF_EXTENTS = ((273, 279), (324, 325))  # The offsets and lengths of strips, and of tiles.
_TIFF_TAGS = {_TIFF_WIDTH, _TIFF_HEIGHT, *_TIFF_EXTENTS[0], *_TIFF_EXTENTS[1]}


class Source:
    """A file that is read at given offsets."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size

    def read(self, offset: int, length: int) -> bytes:
        self._file.seek(min(offset, self.size))
        return self._file.read(min(length, _MOST_METADATA_BYTES))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def must_reach(self, end: int) -> None:
        if end > self.size:
            raise ValueError("shorter than its header says")

    def must_end_with(self, marker: bytes, start: int) -> None:
        """Searches backwards, since phones append their own data after the marker."""
        for end in range(self.size, start, -_SEARCH_STEP):
            offset = max(start, end - _SEARCH_STEP - len(marker))
            if marker in self.read(offset, end - offset):
                return
        raise ValueError("no end marker")


def jpeg_segments(source: Source) -> Iterator[tuple[int, int, int]]:
    """Each marker up to the first scan's, with the start and the end of its content."""
    offset = 2
    for _ in range(MOST_SEGMENTS):
        lead, marker, length = source.unpack(">BBH", offset)
        if lead != 0xFF or marker in (0x00, 0xFF):  # Decoders skip padding between segments.
            offset += 1
            continue
        yield marker, offset + 4, offset + 2 + length
        if marker == _JPEG_SCAN:
            return
        offset += 2 + length
    raise ValueError("no scan")


def _jpeg(source: Source) -> Dimensions:
    width, height = 0, 0
    for marker, start, end in jpeg_segments(source):
        if marker in JPEG_FRAMES:
            height, width = source.unpack(">HH", start + 1)
        elif marker == _JPEG_SCAN:
            # The thumbnail in the EXIF data has an end marker too, but it lies before the scan.
            source.must_end_with(b"\xff\xd9", end + 1)
    return width, height


def _png(source: Source) -> Dimensions:
    header, checksum = source.unpack(">17sI", 12)
    if not header.startswith(b"IHDR") or zlib.crc32(header) != checksum:
        raise ValueError("bad header")
    offset = 8
    for _ in range(MOST_SEGMENTS):
        length, name = source.unpack(">I4s", offset)
        offset += 12 + length
        if name == b"IDAT":
            source.must_end_with(b"\0\0\0\0IEND\xaeB`\x82", offset)
            return source.unpack(">II", 16)
    raise ValueError("no pixels")


def _webp(source: Source) -> Dimensions:
    length, name, first_length, start = source.unpack("<4xI4x4sI10s", 0)
    source.must_reach(max(8 + length, 20 + first_length))
    if name == b"VP8X":
        return int.from_bytes(start[4:7], "little") + 1, int.from_bytes(start[7:], "little") + 1
    if name == b"VP8L" and start[0] == 0x2F:
        bits = int.from_bytes(start[1:5], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if name == b"VP8 " and start[3:6] == b"\x9d\x01\x2a":
        width, height = struct.unpack("<HH", start[6:])
        return width & 0x3FFF, height & 0x3FFF
    raise ValueError("bad header")


def _gif(source: Source) -> Dimensions:
    width, height, flags = source.unpack("<HHB", 6)
    offset, in_data, has_frame = 13 + _palette_bytes(flags), False, False
    for _ in range(_MOST_GIF_BLOCKS):
        (lead,) = source.unpack("B", offset)
        if in_data:
            offset, in_data = offset + 1 + lead, lead > 0
        elif lead == ord("!"):
            offset, in_data = offset + 2, True
        elif lead == ord(","):
            left, top, frame_width, frame_height, flags = source.unpack("<HHHHB", offset + 1)
            width, height = max(width, left + frame_width), max(height, top + frame_height)
            if not has_frame and source.read(source.size - 2, 2) == b"\0;":
                return width, height
            offset, in_data, has_frame = offset + 11 + _palette_bytes(flags), True, True
        elif lead == ord(";") and has_frame:
            return width, height
        else:
            break
    raise ValueError("no end marker")


def _palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


def _bmp(source: Source) -> Dimensions:
    start, header_length = source.unpack("<II", 10)
    if header_length == 12:
        width, height, depth, compression, length = *source.unpack("<HH2xH", 18), 0, 0
    else:
        width, height, depth, compression, length = source.unpack("<ii2xHII", 18)
    is_raw = compression in (0, 3, 6)
    source.must_reach(start + ((width * depth + 31) // 32 * 4 * abs(height) if is_raw else length))
    return width, abs(height)


def _tiff(source: Source) -> Dimensions:
    order = "<" if source.read(0, 2) == b"II" else ">"
    is_big = b"+" in source.read(2, 2)
    counter, pointer, width = ("Q", "Q", 8) if is_big else ("H", "I", 4)
    (directory,) = source.unpack(order + pointer, width)
    (entries,) = source.unpack(order + counter, directory)
    tags: dict[int, tuple[int, ...]] = {}
    for index in range(min(entries, MOST_SEGMENTS)):
        offset = directory + struct.calcsize(counter) + index * (4 + 2 * width)
        tag, kind, count, elsewhere = source.unpack(f"{order}HH{pointer}{pointer}", offset)
        if tag in _TIFF_TAGS and tag not in tags and kind in _TIFF_NUMBERS and count:
            layout = f"{order}{count}{_TIFF_NUMBERS[kind]}"
            tags[tag] = source.unpack(layout, offset + 4 + width if struct.calcsize(layout) <= width else elsewhere)
    for offsets, lengths in _TIFF_EXTENTS:
        source.must_reach(max(map(sum, zip(tags.get(offsets, ()), tags.get(lengths, ()), strict=False)), default=0))
    return tags.get(_TIFF_WIDTH, (0,))[0], tags.get(_TIFF_HEIGHT, (0,))[0]


def _heif(source: Source) -> Dimensions:
    """Tiles and thumbnails have dimensions too; the largest are the picture's."""
    start, end = _box(source, b"meta", 0, source.size)
    start, end = _box(source, b"ipco", *_box(source, b"iprp", start + 4, end))
    sizes = [source.unpack(">II", body + 4) for name, body, _ in _boxes(source, start, end) if name == b"ispe"]
    _box(source, b"mdat", 0, source.size)
    return max(sizes, key=lambda size: size[0] * size[1])


def _box(source: Source, wanted: bytes, start: int, end: int) -> tuple[int, int]:
    for name, body, stop in _boxes(source, start, end):
        if name == wanted:
            return body, stop
    raise ValueError("a part is missing")


def _boxes(source: Source, offset: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    for _ in range(MOST_SEGMENTS):
        if offset >= end:
            return
        length, name = source.unpack(">I4s", offset)
        body = offset + 8
        if length == 1:
            (length,), body = source.unpack(">Q", body), body + 8
        offset = offset + length if length else end
        source.must_reach(offset)
        yield name, body, offset


_FORMATS: tuple[tuple[bytes, str, Callable[[Source], Dimensions]], ...] = (
    (rb"\xff\xd8\xff", "image/jpeg", _jpeg),
    (rb"\x89PNG\r\n\x1a\n", "image/png", _png),
    (rb"RIFF....WEBP", "image/webp", _webp),
    (rb"GIF8[79]a", "image/gif", _gif),
    (rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", "image/bmp", _bmp),
    (rb"II[*+]\0|MM\0[*+]", "image/tiff", _tiff),
    (rb"....ftyp(?:m[is]f1(?:....){1,6})?avi[fs]", "image/avif", _heif),
    (rb"....ftyp(?:hei[cxms]|hev[cxms]|m[is]f1)", "image/heic", _heif),
)
PICTURE_TYPES = frozenset(mime_type for _, mime_type, _ in _FORMATS)


def identify(source: Source) -> tuple[str, Callable[[Source], Dimensions]] | None:
    """The MIME type that the first bytes show, and its reader."""
    start = source.read(0, 48)
    return next(((name, reader) for magic, name, reader in _FORMATS if re.match(magic, start, re.DOTALL)), None)
