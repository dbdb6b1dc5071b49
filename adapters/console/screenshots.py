"""Making screenshots smaller without changing a pixel."""

import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from bridge.model import StoredFile
from bridge.settings import MB

_NAMES = re.compile(r"screen[ _-]?(shot|cap)|snipaste|cleanshot|截图|截圖|截屏|屏幕快照", re.IGNORECASE)
_SIGNATURE_BYTES = 8
_MOST_BYTES_PER_PIXEL = 8
_PIECE = 1 << 18
# Higher levels take several times as long to save another percent or two.
_LEVEL = 7
LARGEST = 50 * MB


def is_screenshot(name: str, file: StoredFile) -> bool:
    return file.mime_type == "image/png" and file.size <= LARGEST and _NAMES.search(name) is not None


def recompress(picture: StoredFile) -> None:
    """Deflates a PNG's rows again, and replaces the file if that saves space.

    Nothing is decoded, so bit depth, colour profile and every other chunk stay as they are.
    """
    smaller = picture.path.with_suffix(".smaller")
    try:
        _rewrite(picture, smaller)
        if smaller.stat().st_size < picture.size:
            smaller.replace(picture.path)
    except (zlib.error, struct.error):
        return
    finally:
        smaller.unlink(missing_ok=True)


def _rewrite(picture: StoredFile, target: Path) -> None:
    inflater, deflater = zlib.decompressobj(), zlib.compressobj(_LEVEL)
    room = (picture.width * _MOST_BYTES_PER_PIXEL + 2) * picture.height
    with picture.path.open("rb") as source, target.open("wb") as out:
        out.write(source.read(_SIGNATURE_BYTES))
        for kind, data in _chunks(source):
            if kind != b"IDAT":
                _write_chunk(out, kind, data)
            if kind != b"IDAT" or inflater.eof:
                continue
            while not inflater.eof and (rows := inflater.decompress(data, _PIECE)):
                if (room := room - len(rows)) < 0:
                    raise zlib.error("more data than the picture holds")
                data = inflater.unconsumed_tail
                if packed := deflater.compress(rows):
                    _write_chunk(out, kind, packed)
            if inflater.eof:
                _write_chunk(out, kind, deflater.flush())
    if not inflater.eof:
        raise zlib.error("the rows are cut short")


def _chunks(source: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    kind = b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", source.read(8))
        yield kind, source.read(min(length, LARGEST))
        source.read(4)


def _write_chunk(out: BinaryIO, kind: bytes, data: bytes) -> None:
    out.write(struct.pack(">I4s", len(data), kind) + data + struct.pack(">I", zlib.crc32(kind + data)))
