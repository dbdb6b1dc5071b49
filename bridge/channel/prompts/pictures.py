"""The pictures of one prompt, within what its session's request can still hold."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import structlog

from bridge.channel.prompts.attachments import Attached
from bridge.channel.settings import CoreSettings
from bridge.media.blocks import Block, FittedTurn, Room, Shown, Shows
from bridge.media.fitting import fit_turn, room_wanted
from bridge.model import AttachmentError, PromptImage
from bridge.records import AttachmentRecord, Step
from bridge.settings import Limits
from bridge.store.records import SessionRecord

log = structlog.get_logger()

# Earlier pictures leave this share of the room free, for `zoom` and so that the next turn need not shed them again.
_FREE_SHARE = 0.25


def room_left(session: SessionRecord, limits: Limits) -> Room:
    """Agents send all the pictures of a session again with each call to the model, so the limits are for their sum."""
    return Room(limits.session_picture_bytes - session.picture_bytes, limits.session_pictures - session.picture_blocks)


def less_a_reserve(room: Room) -> Room:
    return Room(room.bytes - int(room.bytes * _FREE_SHARE), room.blocks - int(room.blocks * _FREE_SHARE))


def with_pictures(session: SessionRecord, more: Room) -> SessionRecord:
    return session._replace(
        picture_bytes=session.picture_bytes + more.bytes, picture_blocks=session.picture_blocks + more.blocks
    )


def with_zoomed(session: SessionRecord, more: Room) -> SessionRecord:
    return with_pictures(session, more)._replace(
        zoom_bytes=session.zoom_bytes + more.bytes, zoom_blocks=session.zoom_blocks + more.blocks
    )


def resuming_makes_room(session: SessionRecord, wanted: Room, limits: Limits) -> bool:
    """Zoomed regions outlast a resume. They may stay while they take little room, and none that is wanted."""
    whole = Room(limits.session_picture_bytes, limits.session_pictures)
    left = Room(whole.bytes - session.zoom_bytes, whole.blocks - session.zoom_blocks)
    return not session.zoom_blocks or (left.holds(wanted) and left.holds(less_a_reserve(whole)))


async def wanted_by(records: Sequence[AttachmentRecord], limits: Limits) -> Room:
    pictures = [record.file for record in records if record.file and record.file.is_picture]
    return await room_wanted(pictures[: limits.pictures_per_turn], limits) if pictures else Room(0, 0)


async def newest_that_fit(
    earlier: Sequence[AttachmentRecord], own: Room, room: Room, limits: Limits
) -> list[AttachmentRecord]:
    """The last of an earlier turn's pictures that fit beside the turn's own. If it has none, all are squeezed in."""
    if not own.blocks and room.holds(Room(limits.session_picture_bytes, limits.session_pictures)):
        return list(earlier)
    room = less_a_reserve(room)
    left = Room(room.bytes - own.bytes, room.blocks - own.blocks)
    kept: list[AttachmentRecord] = []
    for record in reversed(earlier):
        if not left.holds(wanted := await wanted_by([record], limits)):
            break
        left = Room(left.bytes - wanted.bytes, left.blocks - wanted.blocks)
        kept.insert(0, record)
    return kept


@dataclass(frozen=True, slots=True)
class Pictures:
    """`shown` are the attachments that are in the blocks, by number."""

    fitted: FittedTurn
    shown: dict[int, Attached]
    settings: CoreSettings

    @classmethod
    async def fit(
        cls, pictures: Sequence[Attached], room: Room, settings: CoreSettings, *, may_zoom: bool
    ) -> "Pictures":
        """Gives each picture that cannot be shown its problem. If some are illegible, room is left to zoom in."""
        files = {each.item.number: each.record.file for each in pictures if each.record.file}
        fitted = await fit_turn(files, settings.limits, room) if files else FittedTurn((), {})
        is_legible = all(each.is_legible for each in fitted.pictures.values() if isinstance(each, Shown))
        if may_zoom and not is_legible and not less_a_reserve(room).holds(fitted.used):
            fitted = await fit_turn(files, settings.limits, less_a_reserve(room))
        for item, _ in pictures:
            if isinstance(error := fitted.pictures[item.number], AttachmentError):
                item.problem = error.problem
                log.warning("media.unfit", number=item.number, problem=error.problem.value, detail=error.detail)
        return cls(fitted, {each.item.number: each for each in pictures if not each.item.problem}, settings)

    @property
    def images(self) -> tuple[PromptImage, ...]:
        return tuple(
            PromptImage(block.numbers[0], block.file.path, block.file.mime_type, block.file.size, _piece_name(block))
            for block in self.fitted.blocks
        )

    def legend(self) -> str:
        """Which blocks show which picture. Empty when each block is simply the next picture."""
        if all(block.shows is Shows.WHOLE for block in self.fitted.blocks):
            return ""
        lines, first = [self.settings.say("prompt.blocks")], 1
        for (shows, numbers), group in groupby(self.fitted.blocks, lambda block: (block.shows, block.numbers)):
            last = first + len(list(group)) - 1
            place = f"{first}-{last}" if last > first else first
            lines.append(self.settings.say(f"prompt.block_{shows}", place=place, markers=self._markers(numbers)))
            first = last + 1
        return "\n".join(lines)

    def illegible(self) -> str:
        """The markers of the pictures whose text may be too small to read."""
        return self._markers([number for number, shown in self._outcomes() if not shown.is_legible])

    def original_sizes(self) -> str:
        """For the pictures of which the model gets less than the original."""
        changed = [(n, shown) for n, shown in self._outcomes() if self.outcome_of(n) != "sent"]
        return ", ".join(f"{self._markers([number])} {shown.width}x{shown.height}" for number, shown in changed)

    def outcome_of(self, number: int) -> str:
        blocks, file = self._blocks_of(number), self.shown[number].record.file
        if blocks[-1].shows is not Shows.WHOLE:
            return "sliced" if blocks[-1].shows is Shows.PART else "on_sheet"
        return "sent" if file and blocks[-1].file.path == file.path else "fitted"

    def steps(self, own: Sequence[Attached]) -> Iterator[Step]:
        """What became of each of the turn's own pictures, with the files of the blocks that show it."""
        for item in (each.item for each in own if each.item.kind == "image"):
            is_shown = item.number in self.shown
            outcome = self.outcome_of(item.number) if is_shown else str(item.problem or "address")
            log.debug("picture.settled", number=item.number, outcome=outcome)
            paths = [
                str(block.file.path.relative_to(self.settings.files_dir)) for block in self._blocks_of(item.number)
            ]
            yield Step(time.time(), "picture", {"number": item.number, "outcome": outcome, "blocks": paths})

    def _blocks_of(self, number: int) -> list[Block]:
        return [block for block in self.fitted.blocks if number in block.numbers]

    def _outcomes(self) -> list[tuple[int, Shown]]:
        return [(number, shown) for number, shown in self.fitted.pictures.items() if isinstance(shown, Shown)]

    def _markers(self, numbers: Sequence[int]) -> str:
        return " ".join(self.shown[number].item.marker(self.settings.language) for number in numbers)


def _piece_name(block: Block) -> str:
    return {Shows.WHOLE: "", Shows.PART: f"part-{block.part}"}.get(block.shows, block.shows.value)
