"""Cuts a picture that would be illegible as one block into overlapping parts, between its lines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bridge.media.legibility import Survey
from bridge.media.targets import Box, Target, View, model_scale, size_of

# How far a part reaches past the border with its neighbour, at least and at most, in font sizes.
_ROW_OVERLAP = (0.6, 2.2)
_COLUMN_OVERLAP = (3.0, 8.0)
_OVERLAP_UNIT_WITHOUT_TEXT = 16
# A cut from top to bottom parts every line that it crosses, so a further column has to be clearly better.
_COST_OF_A_COLUMN = 0.93
_OVERVIEW_SIDE = 1024
_OVERVIEW_RATIO = 4
_FEWEST_PARTS_WITH_OVERVIEW = 3


@dataclass(frozen=True, slots=True)
class Grid:
    """`scale` is the share of the original's width at which the model sees each part."""

    columns: int
    rows: int
    scale: float

    @property
    def count(self) -> int:
        return self.columns * self.rows


def wanted_grid(survey: Survey, side: int, most: int) -> Grid:
    """One part if that is legible, or else the fewest that are comfortable to read."""
    grid = best_grid(survey, side, 1)
    if grid.scale < survey.least_scale:
        for count in range(2, most + 1):
            if (grid := best_grid(survey, side, count)).scale >= survey.comfortable_scale:
                break
    return grid


def best_grid(survey: Survey, side: int, most: int) -> Grid:
    unit = _overlap_unit(survey)

    def grid(columns: int, rows: int) -> Grid:
        width = _longest_span(survey.width, columns, unit * _COLUMN_OVERLAP[1])
        height = _longest_span(survey.height, rows, unit * _ROW_OVERLAP[1])
        return Grid(columns, rows, model_scale(width, height, side))

    grids = (grid(columns, rows) for columns in range(1, most + 1) for rows in range(1, most // columns + 1))
    return max(grids, key=lambda each: (each.scale * _COST_OF_A_COLUMN**each.columns, -each.count))


def wants_overview(survey: Survey, grid: Grid) -> bool:
    """A very long picture's overview would be a thread that shows nothing."""
    short, long = sorted((survey.width, survey.height))
    return grid.count >= _FEWEST_PARTS_WITH_OVERVIEW and long <= _OVERVIEW_RATIO * short


def views_of(survey: Survey, grid: Grid, target: Target, *, overview: bool) -> list[View]:
    """The overview if there is one, then the parts from left to right and from top to bottom."""
    if grid.count == 1:
        return [View(target)]
    small = Target(target.size, min(target.side, _OVERVIEW_SIDE), target.preferred_size // 3)
    views = [View(small)] if overview else []
    for box in _boxes(survey, grid):
        side = math.ceil(max(size_of(box)) * grid.scale)
        views.append(View(replace(target, side=min(side, target.side)), box, few_colours=survey.text_size > 0))
    return views


def _boxes(survey: Survey, grid: Grid) -> list[Box]:
    unit = _overlap_unit(survey)
    columns = [
        [
            (left, top, right, bottom)
            for top, bottom in _spans(survey.height, grid.rows, survey.ink_in_rows(left, right), unit, _ROW_OVERLAP)
        ]
        for left, right in _spans(survey.width, grid.columns, survey.column_ink, unit, _COLUMN_OVERLAP)
    ]
    return [box for row in zip(*columns, strict=True) for box in row]


def _spans(
    length: int, count: int, ink: Sequence[int], unit: float, overlap: tuple[float, float]
) -> list[tuple[int, int]]:
    """Equal spans, each of which reaches past its borders to the quietest place nearby."""
    least, most = (int(unit * each) for each in overlap)

    def reach(border: int, direction: int) -> int:
        places = [min(length, max(0, border + direction * distance)) for distance in range(least, most + 1)]
        return min(places, key=lambda at: sum(ink[max(0, at - 2) : at + 2]))

    borders = [length * index // count for index in range(1, count)]
    starts, ends = [0, *(reach(at, -1) for at in borders)], [*(reach(at, 1) for at in borders), length]
    return list(zip(starts, ends, strict=True))


def _longest_span(length: int, count: int, overlap: float) -> float:
    return math.ceil(length / count) + overlap * min(2, count - 1)


def _overlap_unit(survey: Survey) -> float:
    return survey.text_size or _OVERLAP_UNIT_WITHOUT_TEXT
