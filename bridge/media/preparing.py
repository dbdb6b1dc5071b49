"""Turns one picture, or the pictures of one sheet, into blocks."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bridge.media.blocks import Block, Shown, Shows
from bridge.media.copies import copies
from bridge.media.jobs import DrawSheet, Examine
from bridge.media.legibility import HIGHEST_LEAST_SCALE, Survey
from bridge.media.planning import OwnBlocks, as_wanted
from bridge.media.sheets import SheetLayout
from bridge.media.slicing import views_of
from bridge.media.targets import Target, View, model_scale, size_of
from bridge.model import StoredFile
from bridge.settings import Limits

# Every picture is uploaded again with each call to the model, so a copy aims well below its limit.
_PREFERRED_SHARE = 0.3
# A JPEG decoder halves a photo for free. That is worth a side somewhat under the limit, but still over the model's.
_SHORTEST_SHARE_OF_SIDE = 0.8
_DEFAULT_SIDE: int = Limits.model_fields["picture_side"].default


def _target_of(limits: Limits) -> Target:
    size = min(limits.picture_bytes, limits.turn_picture_bytes, limits.session_picture_bytes)
    return Target(size, limits.picture_side, int(limits.picture_bytes * _PREFERRED_SHARE)).within(size)


@dataclass(frozen=True, slots=True)
class Picture:
    """`may_pass` says that a model takes the file as it is."""

    number: int
    file: StoredFile
    limits: Limits
    may_pass: bool

    @classmethod
    async def of(cls, number: int, file: StoredFile, limits: Limits) -> "Picture":
        may_pass = _target_of(limits).admits(file) and await copies().is_plain(file)
        return cls(number, file, limits, may_pass)

    async def survey(self) -> Survey:
        target = _target_of(self.limits)
        reduction = max(1, int(max(self.file.width, self.file.height) / (target.side * _SHORTEST_SHARE_OF_SIDE)))
        return await copies().survey(Examine(self.file, target, self.limits.session_pictures, self.may_pass, reduction))

    async def wanted(self) -> "PictureBlocks":
        """A picture that passes is not even decoded, unless the model's shrinking could make its text illegible."""
        file, side = self.file, self.limits.picture_side
        if self.may_pass and (side > _DEFAULT_SIDE or model_scale(file.width, file.height) >= HIGHEST_LEAST_SCALE):
            return self._unchanged(None)
        survey = await self.survey()
        return await self.drawn(survey, as_wanted(0, survey, side, self.limits.session_pictures))

    async def drawn(self, survey: Survey, how: OwnBlocks) -> "PictureBlocks":
        if how.blocks == 1 and self.may_pass:
            return self._unchanged(survey)
        views = await asyncio.to_thread(views_of, survey, how.grid, _target_of(self.limits), overview=how.overview)
        files, numbers, parts = await copies().views(self.file, views), (self.number,), how.grid.count
        blocks = [
            Block(file, Shows.PART, numbers, view.box, part, parts)
            if view.box
            else Block(file, Shows.OVERVIEW if how.overview else Shows.WHOLE, numbers)
            for part, (view, file) in enumerate(zip(views, files, strict=True), start=0 if how.overview else 1)
        ]
        return PictureBlocks(self, views, blocks, survey)

    def _unchanged(self, survey: Survey | None) -> "PictureBlocks":
        return PictureBlocks(
            self, [View(_target_of(self.limits))], [Block(self.file, Shows.WHOLE, (self.number,))], survey
        )


@dataclass(frozen=True, slots=True)
class PictureBlocks:
    """One picture's blocks, and the view that each was drawn from. A file that was never decoded has no survey."""

    picture: Picture
    views: list[View]
    blocks: list[Block]
    survey: Survey | None

    @property
    def shown(self) -> dict[int, Shown]:
        if not (survey := self.survey):
            return {self.picture.number: Shown(self.picture.file.width, self.picture.file.height)}
        whole = (0, 0, survey.width, survey.height)
        scale = min(
            model_scale(*size_of(block.box or whole), max(block.file.width, block.file.height))
            for block in self.blocks
            if block.shows is not Shows.OVERVIEW
        )
        return {self.picture.number: Shown(survey.width, survey.height, scale >= survey.least_scale)}

    async def within(self, size: int) -> "PictureBlocks":
        """Draws each block of over `size` bytes again."""
        over = [at for at, block in enumerate(self.blocks) if block.file.size > size]
        if not over:
            return self
        survey, blocks = await self.picture.survey(), list(self.blocks)
        views = [replace(self.views[at], target=self.views[at].target.within(size)) for at in over]
        for at, file in zip(over, await copies().views(self.picture.file, views), strict=True):
            blocks[at] = replace(blocks[at], file=file)
        return replace(self, blocks=blocks, survey=survey)


@dataclass(frozen=True, slots=True)
class SheetBlock:
    job: DrawSheet
    surveys: Sequence[Survey]
    blocks: list[Block]

    @classmethod
    async def of(cls, pictures: Sequence[Picture], surveys: Sequence[Survey], layout: SheetLayout) -> "SheetBlock":
        files, numbers = tuple(each.file for each in pictures), tuple(each.number for each in pictures)
        return await cls._drawn(DrawSheet(files, numbers, layout, _target_of(pictures[0].limits)), surveys)

    @classmethod
    async def _drawn(cls, job: DrawSheet, surveys: Sequence[Survey]) -> "SheetBlock":
        return cls(job, surveys, [Block(await copies().sheet(job), Shows.SHEET, job.numbers)])

    @property
    def shown(self) -> dict[int, Shown]:
        layout = self.job.layout
        kept = self.blocks[0].file.width / layout.size[0]
        return {
            number: Shown(survey.width, survey.height, size_of(place)[0] * kept >= survey.width * survey.least_scale)
            for number, survey, place in zip(self.job.numbers, self.surveys, layout.places, strict=True)
        }

    async def within(self, size: int) -> "SheetBlock":
        if self.blocks[0].file.size <= size:
            return self
        return await self._drawn(replace(self.job, target=self.job.target.within(size)), self.surveys)
