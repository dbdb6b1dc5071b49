"""Encodes pixels to meet a target, giving up quality before pixels and as few pixels as it can."""

import io
from dataclasses import dataclass

from PIL import Image

from bridge.media.targets import SHORTEST_SIDE, Target, shortest_beside
from bridge.model import AttachmentError, Problem

_SAMPLED_ABOVE_PIXELS = 500_000
_BAND = 16
_BANDS_PER_SAMPLE = 13
_MARGIN = 0.95
# Less than the square root, since shrinking also smooths grain away, and a step too far cannot be taken back.
_SHRINKING = 0.35


@dataclass(frozen=True, slots=True)
class Encoding:
    """A JPEG if it has a quality, or else a PNG, which keeps every colour unless it has a number of them."""

    quality: int = 0
    colours: int = 0

    def apply(self, image: Image.Image) -> bytes:
        buffer = io.BytesIO()
        if self.colours:
            image = image.convert("RGB").quantize(self.colours, Image.Quantize.FASTOCTREE)
        image.info = {}
        if self.quality:
            image.save(buffer, "JPEG", quality=self.quality, optimize=True)
        else:
            image.save(buffer, "PNG", compress_level=6 if self.colours else 3)
        return buffer.getvalue()


# Each from the best to the smallest.
FOR_PHOTOS = (Encoding(85), Encoding(75), Encoding(60))
FOR_DRAWINGS = (Encoding(), Encoding(90), *FOR_PHOTOS[1:])
FOR_TEXT = (Encoding(colours=256), Encoding(80), Encoding(colours=16), Encoding(60))


def encoded(full: Image.Image, target: Target, encodings: tuple[Encoding, ...]) -> bytes:
    """Takes the best encoding within the preferred size, or else the smallest. The bytes hold no metadata."""
    side = max(full.size)
    while True:
        image = _padded(shrunk(full, side))
        sample = _sample_of(image)
        sizes = {}
        for encoding in encodings:
            sizes[encoding] = len(encoding.apply(sample)) * image.height / sample.height
            if sizes[encoding] <= target.preferred_size:
                break
        chosen = min(sizes, key=sizes.__getitem__)
        size = sizes[chosen]
        if size * _MARGIN <= target.size and (size := len(data := chosen.apply(image))) <= target.size:
            return data
        # The sample can promise too much, and then a smaller encoding comes before fewer pixels.
        if len(sizes) < len(encodings):
            encodings = encodings[len(sizes) :]
        elif side > SHORTEST_SIDE:
            side, encodings = max(SHORTEST_SIDE, int(side * (target.size / size) ** _SHRINKING * _MARGIN)), (chosen,)
        else:
            raise AttachmentError(Problem.TOO_LARGE, f"nothing fits in {target.size} bytes")


def shrunk(image: Image.Image, side: int, resampling: Image.Resampling = Image.Resampling.LANCZOS) -> Image.Image:
    longest = max(image.size)
    if longest <= side:
        return image
    width, height = (max(1, round(length * side / longest)) for length in image.size)
    return image.resize((width, height), resampling, reducing_gap=2)


def _padded(image: Image.Image) -> Image.Image:
    shortest = shortest_beside(max(image.size))
    if min(image.size) >= shortest:
        return image
    canvas = Image.new(image.mode, (max(image.width, shortest), max(image.height, shortest)), "white")
    canvas.paste(image)
    return canvas


def _sample_of(image: Image.Image) -> Image.Image:
    """Bands from all over a large picture, which predict its size for a fraction of the work."""
    tops = range(_BAND * (_BANDS_PER_SAMPLE // 2), image.height - _BAND, _BAND * _BANDS_PER_SAMPLE)
    if image.width * image.height <= _SAMPLED_ABOVE_PIXELS or len(tops) < 4:
        return image
    sample = Image.new(image.mode, (image.width, _BAND * len(tops)))
    for index, top in enumerate(tops):
        sample.paste(image.crop((0, top, image.width, top + _BAND)), (0, index * _BAND))
    return sample
