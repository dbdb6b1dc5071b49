"""Decides which pictures get fewer parts, and which share a sheet, when a turn has too few blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from bridge.media.legibility import Survey
from bridge.media.sheets import SheetLayout, layout_of
from bridge.media.slicing import Grid, best_grid, wanted_grid, wants_overview


@dataclass(frozen=True, slots=True)
class OwnBlocks:
    """A picture, given by its position in the turn, in blocks of its own."""

    index: int
    grid: Grid
    overview: bool = False

    @property
    def indexes(self) -> range:
        return range(self.index, self.index + 1)

    @property
    def blocks(self) -> int:
        return self.grid.count + self.overview


@dataclass(frozen=True, slots=True)
class SharedSheet:
    """Pictures on one sheet. They are neighbours, so that the turn keeps its order."""

    indexes: range
    layout: SheetLayout

    @property
    def blocks(self) -> int:
        return 1


Group = OwnBlocks | SharedSheet


def as_wanted(index: int, survey: Survey, side: int, most_blocks: int) -> OwnBlocks:
    grid = wanted_grid(survey, side, most_blocks)
    return OwnBlocks(index, grid, wants_overview(survey, grid) and grid.count < most_blocks)


def plan(surveys: Sequence[Survey], side: int, most_blocks: int, room: int) -> list[Group]:
    """Overviews go first. Then each step saves a block where the result stays most legible. `room` is at least 1."""
    alone = [as_wanted(index, survey, side, most_blocks) for index, survey in enumerate(surveys)]
    for each in reversed(alone):
        if sum(other.blocks for other in alone) > room:
            alone[each.index] = replace(each, overview=False)

    @cache
    def with_parts(index: int, most: int) -> tuple[float, Group]:
        grid = best_grid(surveys[index], side, most)
        return grid.scale / surveys[index].least_scale, OwnBlocks(index, grid)

    @cache
    def on_sheet(start: int, stop: int) -> tuple[float, Group]:
        layout = layout_of(surveys[start:stop], side)
        return layout.legibility, SharedSheet(range(start, stop), layout)

    groups: list[Group] = list(alone)
    while sum(group.blocks for group in groups) > room:
        _, replaced, group = max(
            _steps(groups, with_parts, on_sheet), key=lambda step: (step[0], -len(step[2].indexes))
        )
        groups[replaced] = [group]
    return groups


_Option = Callable[[int, int], tuple[float, Group]]


def _steps(groups: Sequence[Group], with_parts: _Option, on_sheet: _Option) -> Iterator[tuple[float, slice, Group]]:
    """Each way to save a block: the legibility that it leaves, the groups that it replaces, and the new group."""
    for at, group in enumerate(groups):
        if group.blocks > 1:
            legibility, smaller = with_parts(group.indexes.start, group.blocks - 1)
            yield legibility, slice(at, at + 1), smaller
        elif at and groups[at - 1].blocks == 1:
            legibility, sheet = on_sheet(groups[at - 1].indexes.start, group.indexes.stop)
            yield legibility, slice(at - 1, at + 1), sheet
