"""Real pictures for tests. The same arguments give the same bytes, and another seed gives another picture."""

import io
import math
import random
import struct
import zlib
from functools import lru_cache
from pathlib import Path

from PIL import Image

TILE = 256

# 96 x 64, red on the left and blue on the right, and the same with a quarter turn clockwise in its header.
# Made with pillow-heif's x265 encoder, since pi-heif only decodes: image.save(path, quality=50[, exif=orientation 6]).
HEIC = Path(__file__).with_name("sample.heic")
TURNED_HEIC = Path(__file__).with_name("turned.heic")


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def _random_image(size, seed):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(size[0] * size[1] * 3))


def picture(format="PNG", width=64, height=48, *, seed=0, **options):
    """Coloured blocks, small on disk at any dimensions. `format` and `options` are Pillow's."""
    return encode(_random_image((8, 8), seed).resize((width, height), Image.Resampling.NEAREST), format, **options)


def noise(format="PNG", width=64, height=48, *, seed=0, **options):
    """Does not compress: three bytes a pixel as PNG."""
    return encode(_random_image((width, height), seed), format, **options)


@lru_cache(maxsize=8)
def photo(size=2_300_000, *, seed=0, dimensions=None):
    """A grainy JPEG within a few percent of `size` bytes, by default with the pixels that a phone would give it."""
    height = min(6000, round(math.sqrt(size * 4)))
    width, height = dimensions or (height * 4 // 3, height)
    shapes = _random_image((4, 4), seed).resize((TILE, TILE), Image.Resampling.BICUBIC)
    grain = _random_image((TILE, TILE), seed).convert("L").convert("RGB")
    headers = len(encode(Image.new("RGB", (1, 1)), "JPEG"))
    low, high = 0.0, 1.0
    for _ in range(12):
        tile = Image.blend(shapes, grain, middle := (low + high) / 2)
        expected = (len(encode(tile, "JPEG", quality=90)) - headers) * width * height / TILE**2
        low, high = (middle, high) if expected < size else (low, middle)
    image = Image.new("RGB", (width, height))
    for top in range(0, height, TILE):
        for left in range(0, width, TILE):
            image.paste(tile, (left, top))
    return encode(image, "JPEG", quality=90)


def huge(format, side=10_000):
    """A few kilobytes that decode to hundreds of megabytes: "PNG" with transparency, "WEBP" or "AVIF"."""
    options = {"PNG": {"compress_level": 1}, "WEBP": {"lossless": True, "method": 0}, "AVIF": {"speed": 10}}[format]
    return encode(Image.new("RGBA" if format == "PNG" else "RGB", (side, side), "teal"), format, **options)


def deep_tiff(samples, width, colours, order, *, deflate=False):
    """16 bits for each sample, which Pillow cannot write in colour. `order` is "<" or ">"."""
    pixels = struct.pack(f"{order}{len(samples)}H", *samples)
    pixels = zlib.compress(pixels) if deflate else pixels
    height = len(samples) // colours // width
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2 if colours == 3 else 1, 273: 8}
    tags |= {277: colours, 278: height, 279: len(pixels)}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(pixels))
    return start + pixels + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
