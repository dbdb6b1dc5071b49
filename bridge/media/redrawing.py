"""Draws the blocks that a model gets: a picture or a part of it, or a sheet of several."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from bridge.media.colours import in_srgb
from bridge.media.decoding import Decoded, decode
from bridge.media.encoding import FOR_DRAWINGS, FOR_PHOTOS, FOR_TEXT, encoded, shrunk
from bridge.media.sheets import LABEL_HEIGHT, SheetLayout
from bridge.media.targets import SHORTEST_SIDE, Target, View, size_of
from bridge.model import StoredFile

_BARELY_SMALLER = 0.98
_SHEET_COLOUR = "#c8c8c8"
_LABEL_SIZE = 24


def draw(decoded: Decoded, view: View, *, is_drawing: bool) -> bytes:
    image, side = decoded.image, view.target.side
    if view.box:
        left, top, right, bottom = (edge * image.width / decoded.width for edge in view.box)
        image = image.crop((int(left), int(top), math.ceil(right), min(image.height, math.ceil(bottom))))
    if is_drawing:
        resampling = Image.Resampling.LANCZOS
    elif side >= max(image.size) * _BARELY_SMALLER:
        # Half of a phone's 4032 pixels is 2016. Leaving out a few rows cannot be seen, and takes a tenth of the time.
        resampling = Image.Resampling.NEAREST
    else:
        resampling = Image.Resampling.BICUBIC
    image = _enlarged(in_srgb(shrunk(image, side, resampling), decoded.profile), side)
    return encoded(image, view.target, FOR_TEXT if view.few_colours else FOR_DRAWINGS if is_drawing else FOR_PHOTOS)


def draw_sheet(pictures: Sequence[StoredFile], numbers: Sequence[int], layout: SheetLayout, target: Target) -> bytes:
    sheet = Image.new("RGB", layout.size, _SHEET_COLOUR)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(_LABEL_SIZE)
    for picture, number, place in zip(pictures, numbers, layout.places, strict=True):
        size = size_of(place)
        decoded = decode(picture, max(1, max(picture.width, picture.height) // max(size)))
        image = decoded.image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
        sheet.paste(in_srgb(image, decoded.profile), place[:2])
        decoded.image.close()
        pen.text((place[0], place[1] - LABEL_HEIGHT // 2), f"#{number}", "black", font, anchor="lm")
    return encoded(shrunk(sheet, target.side), target, FOR_DRAWINGS)


def _enlarged(image: Image.Image, side: int) -> Image.Image:
    factor = min(math.ceil(SHORTEST_SIDE / min(image.size)), side // max(image.size))
    if factor <= 1:
        return image
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
