"""Redraws a picture to meet a target, giving up quality before pixels and as few pixels as it can."""

import io
import math
from contextlib import suppress

from PIL import ExifTags, Image

from bridge.media.colours import in_srgb, opaque
from bridge.media.decoding import decoded
from bridge.media.targets import JPEG_WEIGHT, SHORTEST_SIDE, Target, shortest_beside
from bridge.model import AttachmentError, Problem, StoredFile

_LOSSLESS = 0
_QUALITIES = (90, 82, 72, 60)
_SAMPLED_ABOVE_PIXELS = 1_000_000
_BAND = 16
_BANDS_PER_SAMPLE = 13
_MARGIN = 0.95
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def redraw(picture: StoredFile, target: Target, reduction: int) -> tuple[bytes, str]:
    """Gives the bytes and their extension. They hold no metadata."""
    by_bytes = target.reduction_for_bytes(picture)
    longest = max(picture.width, picture.height)
    with decoded(picture, reduction) as original:
        turn, profile = _turn_of(original), original.info.get("icc_profile")
        image = opaque(original)
        side = min(target.side, math.ceil(longest / by_bytes))
        # What draft() left is kept if it fits: resampling it again would cost time and detail.
        image = _shrunk(image, target.side if max(image.size) < longest * 0.6 else side)
        if image is not original:
            original.close()
        image = in_srgb(image, profile)
        image = image if turn is None else image.transpose(turn)
        is_photo = picture.mime_type in JPEG_WEIGHT
        return _compressed(_enlarged(image, target), target, _QUALITIES if is_photo else (_LOSSLESS, *_QUALITIES))


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # Broken EXIF data is no reason to lose the picture.
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _shrunk(image: Image.Image, side: int) -> Image.Image:
    longest = max(image.size)
    if longest <= side:
        return image
    if longest % side == 0:
        return image.reduce(longest // side)
    width, height = (max(1, round(length * side / longest)) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)


def _enlarged(image: Image.Image, target: Target) -> Image.Image:
    factor = min(math.ceil(SHORTEST_SIDE / min(image.size)), target.side // max(image.size))
    if factor <= 1:
        return image
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)


def _padded(image: Image.Image) -> Image.Image:
    shortest = shortest_beside(max(image.size))
    if min(image.size) >= shortest:
        return image
    canvas = Image.new(image.mode, (max(image.width, shortest), max(image.height, shortest)), "white")
    canvas.paste(image)
    return canvas


def _compressed(full: Image.Image, target: Target, qualities: tuple[int, ...]) -> tuple[bytes, str]:
    side = max(full.size)
    while True:
        image = _padded(_shrunk(full, side))
        sample = _sample_of(image)
        size = 0.0
        for quality in qualities:
            data = _encoded(sample, quality)
            size = len(data) * image.height / sample.height
            if size <= target.size and sample is not image:
                size = len(data := _encoded(image, quality))
            if size <= target.size:
                return data, "png" if quality == _LOSSLESS else "jpg"
        if side <= SHORTEST_SIDE:
            raise AttachmentError(Problem.TOO_LARGE, f"nothing fits in {target.size} bytes")
        side = max(SHORTEST_SIDE, int(side * math.sqrt(target.size / size) * _MARGIN))
        qualities = _QUALITIES[-2:]


def _sample_of(image: Image.Image) -> Image.Image:
    """Bands from all over a large picture, which predict its size for a fraction of the work."""
    tops = range(_BAND * (_BANDS_PER_SAMPLE // 2), image.height - _BAND, _BAND * _BANDS_PER_SAMPLE)
    if image.width * image.height <= _SAMPLED_ABOVE_PIXELS or len(tops) < 4:
        return image
    sample = Image.new(image.mode, (image.width, _BAND * len(tops)))
    for index, top in enumerate(tops):
        sample.paste(image.crop((0, top, image.width, top + _BAND)), (0, index * _BAND))
    return sample


def _encoded(image: Image.Image, quality: int) -> bytes:
    image.info = {}
    buffer = io.BytesIO()
    if quality == _LOSSLESS:
        image.save(buffer, "PNG", compress_level=3)
    else:
        image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
