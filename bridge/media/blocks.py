"""What fitting is given and what it gives back."""

from dataclasses import dataclass
from enum import StrEnum

from bridge.media.targets import Box
from bridge.model import AttachmentError, StoredFile


@dataclass(frozen=True, slots=True)
class Room:
    """Picture bytes, before base64, and picture blocks."""

    bytes: int
    blocks: int

    def holds(self, other: "Room") -> bool:
        return other.bytes <= self.bytes and other.blocks <= self.blocks


class Shows(StrEnum):
    WHOLE = "whole"
    OVERVIEW = "overview"
    PART = "part"
    SHEET = "sheet"


@dataclass(frozen=True, slots=True)
class Block:
    """One picture block for the model. `numbers` are the pictures in it; only a sheet has several, as its labels.

    A part is number `part` of `parts`, counted from 1, and shows `box` of the upright original.
    """

    file: StoredFile
    shows: Shows
    numbers: tuple[int, ...]
    box: Box | None = None
    part: int = 0
    parts: int = 0


@dataclass(frozen=True, slots=True)
class Shown:
    """A picture that is in the blocks, with the size of its upright original."""

    width: int
    height: int
    is_legible: bool = True


@dataclass(frozen=True, slots=True)
class FittedTurn:
    """`blocks` are in the order to send. `pictures` has an entry for each picture's number."""

    blocks: tuple[Block, ...]
    pictures: dict[int, Shown | AttachmentError]

    @property
    def used(self) -> Room:
        return Room(sum(block.file.size for block in self.blocks), len(self.blocks))


@dataclass(frozen=True, slots=True)
class Zoomed:
    """`box` is the region, cut to the picture. The model sees it at `scale`, which is 1 for full detail."""

    file: StoredFile
    box: Box
    scale: float
