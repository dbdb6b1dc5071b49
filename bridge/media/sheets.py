"""Arranges several pictures in rows on one sheet, each under its label, as large as a model can see them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.media.legibility import Survey
from bridge.media.targets import Box, model_scale

LABEL_HEIGHT = 32
_LABEL_WIDTH = 64
_GAP = 8
_HIGHEST_LEGIBILITY = 4.0
_SEARCH_STEPS = 10


@dataclass(frozen=True, slots=True)
class SheetLayout:
    """`places` are in pixels of the sheet. `legibility` is 1 where each picture is at its least legible scale."""

    size: tuple[int, int]
    places: tuple[Box, ...]
    legibility: float


def layout_of(surveys: Sequence[Survey], side: int) -> SheetLayout:
    layouts = [_largest(surveys, columns, side) for columns in range(1, len(surveys) + 1)]
    return max(layouts, key=lambda layout: (layout.legibility, -max(layout.size)))


def _largest(surveys: Sequence[Survey], columns: int, side: int) -> SheetLayout:
    best, too_high = _arranged(surveys, columns, 0), _HIGHEST_LEGIBILITY
    for _ in range(_SEARCH_STEPS):
        layout = _arranged(surveys, columns, (best.legibility + too_high) / 2)
        if model_scale(*layout.size, side) == 1:
            best = layout
        else:
            too_high = layout.legibility
    return best


def _arranged(surveys: Sequence[Survey], columns: int, legibility: float) -> SheetLayout:
    places, left, top, right, bottom = [], 0, 0, 0, 0
    for index, survey in enumerate(surveys):
        if index % columns == 0:
            left, top = _GAP, bottom + _GAP + LABEL_HEIGHT
        scale = min(1.0, survey.least_scale * legibility)
        width, height = (max(1, math.ceil(length * scale)) for length in (survey.width, survey.height))
        places.append((left, top, left + width, top + height))
        left += max(width, _LABEL_WIDTH) + _GAP
        right, bottom = max(right, left), max(bottom, top + height)
    return SheetLayout((right, bottom + _GAP), tuple(places), legibility)
