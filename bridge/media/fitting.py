"""Brings a turn's pictures to the model legibly, within the room that its request has left."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from bridge.media.blocks import FittedTurn, Room, Shown, Zoomed
from bridge.media.copies import copies
from bridge.media.legibility import Survey
from bridge.media.planning import Group, OwnBlocks, plan
from bridge.media.preparing import Picture, PictureBlocks, SheetBlock
from bridge.media.targets import Box, Target, View, fair_share, model_scale, size_of
from bridge.model import AttachmentError, Problem, StoredFile
from bridge.settings import Limits

T = TypeVar("T")
_Drawn = PictureBlocks | SheetBlock

_SMALLEST_THUMBNAIL_BYTES = 20_000


async def prefit(picture: StoredFile, limits: Limits) -> None:
    """Does the work that `fit_turn` will most likely need. A failure is left for `fit_turn` to report."""
    with suppress(AttachmentError):
        await _wanted(0, picture, limits)


async def room_wanted(pictures: Iterable[StoredFile], limits: Limits) -> Room:
    """The room in which `fit_turn` gives up nothing. It may exceed the limits. After `prefit` it decodes nothing."""
    drawn = await _Failures().successes([((0,), _wanted(0, picture, limits)) for picture in pictures])
    sizes = _sizes(drawn)
    return Room(sum(sizes), len(sizes))


async def fit_turn(pictures: Mapping[int, StoredFile], limits: Limits, room: Room) -> FittedTurn:
    """`pictures` are in order, under their numbers. The blocks exceed neither `room` nor the limits."""
    most_bytes = min(room.bytes, limits.turn_picture_bytes, limits.session_picture_bytes)
    most_blocks = min(room.blocks, limits.session_pictures)
    if most_bytes <= 0 or most_blocks <= 0:
        return FittedTurn((), {number: _no_room() for number in pictures})
    failures = _Failures()
    wanted = await failures.successes([((number,), _wanted(number, file, limits)) for number, file in pictures.items()])
    drawn: Sequence[_Drawn] = wanted
    if len(_sizes(drawn)) > most_blocks:
        drawn = await _in_fewer_blocks([each.picture for each in wanted], limits, most_blocks, failures)
    if sum(_sizes(drawn)) > most_bytes:
        share = fair_share(_sizes(drawn), most_bytes)
        drawn = await failures.successes([(each.blocks[0].numbers, _within(each, share)) for each in drawn])
    outcomes: dict[int, Shown | AttachmentError] = {**failures.by_number}
    for each in drawn:
        outcomes |= each.shown
    blocks = tuple(block for each in drawn for block in each.blocks)
    return FittedTurn(blocks, {number: outcomes[number] for number in pictures})


async def zoom(picture: StoredFile, region: Box, limits: Limits, *, most_bytes: int | None = None) -> Zoomed:
    """Raises `AttachmentError`, or `ValueError` with words for the model if the region holds none of the picture."""
    survey = await (await Picture.of(0, picture, limits)).survey()
    box = (max(0, region[0]), max(0, region[1]), min(survey.width, region[2]), min(survey.height, region[3]))
    if min(size_of(box)) <= 0:
        raise ValueError(f"the region is empty or outside the picture, which is {survey.width} x {survey.height}")
    # The model asked for detail, so no quality is given up for speed.
    size = max(0, limits.picture_bytes if most_bytes is None else min(limits.picture_bytes, most_bytes))
    [file] = await copies().views(picture, [View(Target(size, limits.picture_side, size), box)])
    return Zoomed(file, box, model_scale(*size_of(box), max(file.width, file.height)))


async def thumbnail(picture: StoredFile, side: int) -> StoredFile:
    """A picture that any browser shows, at most `side` pixels a side. Raises `AttachmentError`."""
    size = max(_SMALLEST_THUMBNAIL_BYTES, side * side // 2)
    target = Target(size, side, size)
    return picture if target.admits(picture) else (await copies().views(picture, [View(target)]))[0]


class _Failures:
    """Keeps the error of each picture that drops out, so that the others go on."""

    def __init__(self) -> None:
        self.by_number: dict[int, AttachmentError] = {}

    async def successes(self, steps: Sequence[tuple[Sequence[int], Awaitable[T]]]) -> list[T]:
        """Runs steps side by side, each for the pictures with those numbers. Gives the results of those that work."""

        async def attempt(numbers: Sequence[int], step: Awaitable[T]) -> T | None:
            try:
                return await step
            except AttachmentError as error:
                self.by_number |= dict.fromkeys(numbers, error)
                return None

        return [result for result in await asyncio.gather(*(attempt(*each) for each in steps)) if result is not None]


async def _wanted(number: int, file: StoredFile, limits: Limits) -> PictureBlocks:
    return await (await Picture.of(number, file, limits)).wanted()


async def _in_fewer_blocks(
    pictures: Sequence[Picture], limits: Limits, most_blocks: int, failures: _Failures
) -> list[_Drawn]:
    async def with_survey(picture: Picture) -> tuple[Picture, Survey]:
        return picture, await picture.survey()

    surveyed = await failures.successes([((picture.number,), with_survey(picture)) for picture in pictures])
    pictures, surveys = [picture for picture, _ in surveyed], [survey for _, survey in surveyed]
    groups = await asyncio.to_thread(plan, surveys, limits.picture_side, limits.session_pictures, most_blocks)

    async def draw(group: Group) -> _Drawn:
        if isinstance(group, OwnBlocks):
            return await pictures[group.index].drawn(surveys[group.index], group)
        members = slice(group.indexes.start, group.indexes.stop)
        return await SheetBlock.of(pictures[members], surveys[members], group.layout)

    return await failures.successes([([pictures[at].number for at in group.indexes], draw(group)) for group in groups])


async def _within(drawn: _Drawn, size: int) -> _Drawn:
    try:
        return await drawn.within(size)
    except AttachmentError as error:
        raise (_no_room() if error.problem is Problem.TOO_LARGE else error) from None


def _no_room() -> AttachmentError:
    return AttachmentError(Problem.TOO_MANY, "no room in the request")


def _sizes(drawn: Sequence[_Drawn]) -> list[int]:
    return [block.file.size for each in drawn for block in each.blocks]
