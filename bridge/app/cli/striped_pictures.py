"""Pictures with which `doctor` finds out whether a model sees."""

import math
import random
import re
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from bridge.model import Prompt, PromptImage

_COLOURS = ["red", "green", "blue", "yellow", "black", "white"]
_STRIPES = 4
_STRIPE_HEIGHT = 256
_NARROWEST = 512
# For the stripes and PNG's own headers.
_SPARE_BYTES, _SPARE_SHARE = 4000, 0.005


@dataclass(frozen=True, slots=True)
class SightTest:
    """A prompt that only a model that sees its first and last picture can answer."""

    prompt: Prompt
    colours: list[str]

    def is_passed_by(self, answer: str) -> bool:
        named = re.findall(rf"\b(?:{'|'.join(_COLOURS)})\b", answer.lower(), re.ASCII)
        return named[-len(self.colours) :] == self.colours


def make_sight_test(folder: Path, count: int = 1, bytes_each: int = 0) -> SightTest:
    """Noise beneath the stripes brings each picture to just under that size. It blocks."""
    stripes, images = [random.sample(_COLOURS, _STRIPES) for _ in range(count)], []
    for number, colours in enumerate(stripes, 1):
        _draw(colours, bytes_each).save(path := folder / f"stripes-{count}-{number}.png")
        images.append(PromptImage(number, path, "image/png", path.stat().st_size))
    if count == 1:
        question = "Name the colours of the four stripes in this picture from left to right: four English words."
        return SightTest(Prompt(tuple(images), question), stripes[0])
    question = (
        "Each picture has four stripes at its top. Name their colours from left to right, for the first picture and "
        "then for the last: eight English words."
    )
    return SightTest(Prompt(tuple(images), question), [*stripes[0], *stripes[-1]])


def _draw(colours: list[str], size: int) -> Image.Image:
    width = max(_NARROWEST, math.isqrt(size // 3))
    rows = max(0, int(size * (1 - _SPARE_SHARE)) - _SPARE_BYTES) // (3 * width + 1)
    picture = Image.new("RGB", (width, _STRIPE_HEIGHT + rows))
    for index, colour in enumerate(colours):
        picture.paste(colour, (width * index // _STRIPES, 0, width, _STRIPE_HEIGHT))
    picture.paste(Image.frombytes("RGB", (width, rows), random.randbytes(3 * width * rows)), (0, _STRIPE_HEIGHT))
    return picture
