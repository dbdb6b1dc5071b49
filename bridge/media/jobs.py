"""The work that needs a picture's pixels. A job can be sent to another process, and loads Pillow only when it runs."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from bridge.media.targets import Target
from bridge.model import AttachmentError, Problem, StoredFile

T_co = TypeVar("T_co", covariant=True)


class Job(Protocol[T_co]):
    @property
    def picture(self) -> StoredFile: ...

    @property
    def reduction(self) -> int:
        """How many times smaller than the picture its decoded pixels may be, along each side."""

    def run(self) -> T_co: ...


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a job gave no result. Unlike an exception, it keeps no pixels alive."""

    problem: Problem
    detail: str = ""


def outcome_of(job: Job[T_co]) -> T_co | Failure:
    try:
        return job.run()
    except AttachmentError as error:
        return Failure(error.problem, error.detail)
    except FileNotFoundError:
        return Failure(Problem.NOT_FOUND)
    except MemoryError:
        return Failure(Problem.TOO_MANY_PIXELS, "out of memory")
    except Exception as error:  # Decoders raise all sorts, and their texts name the file.
        return Failure(Problem.DAMAGED, f"{job.picture.mime_type}: {type(error).__name__}")


@dataclass(frozen=True, slots=True)
class Redraw:
    """Gives the bytes of a copy that meets the target, and their extension."""

    picture: StoredFile
    target: Target

    @property
    def reduction(self) -> int:
        longest = max(self.picture.width, self.picture.height)
        return max(self.target.reduction_for_bytes(self.picture), longest // self.target.side)

    def run(self) -> tuple[bytes, str]:
        from bridge.media.redrawing import redraw

        return redraw(self.picture, self.target, self.reduction)
