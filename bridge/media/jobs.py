"""The work that needs a picture's pixels. A job can be sent to another process, and loads Pillow only when it runs."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from bridge.media.legibility import Survey
from bridge.media.planning import as_wanted
from bridge.media.sheets import SheetLayout
from bridge.media.slicing import views_of
from bridge.media.targets import Target, View, size_of
from bridge.model import AttachmentError, Problem, StoredFile

T_co = TypeVar("T_co", covariant=True)


class Job(Protocol[T_co]):
    @property
    def pictures(self) -> tuple[StoredFile, ...]:
        """They are decoded one after another."""

    @property
    def reduction(self) -> int:
        """How many times smaller than a picture its decoded pixels may be, along each side."""

    def run(self) -> T_co: ...


@dataclass(frozen=True, slots=True)
class JobFailure:
    """Why a job gave no result. Unlike an exception, it keeps no pixels alive."""

    problem: Problem
    detail: str = ""


def outcome_of(job: Job[T_co]) -> T_co | JobFailure:
    try:
        return job.run()
    except AttachmentError as error:
        return JobFailure(error.problem, error.detail)
    except MemoryError:
        return JobFailure(Problem.TOO_MANY_PIXELS, "out of memory")
    except Exception as error:  # Its text may name the file.
        return JobFailure(Problem.UNSUPPORTED, type(error).__name__)


@dataclass(frozen=True, slots=True)
class Examine:
    """Surveys a picture and, while it is decoded, draws the blocks that it gets when there is room for them.

    Gives None for a drawing that was decoded too small to measure its text.
    """

    picture: StoredFile
    target: Target
    most_blocks: int
    may_pass: bool
    reduction: int

    @property
    def pictures(self) -> tuple[StoredFile, ...]:
        return (self.picture,)

    def run(self) -> tuple[Survey, dict[View, bytes]] | None:
        from bridge.media import decoding, redrawing, surveying

        decoded = decoding.decode(self.picture, self.reduction)
        is_reduced = decoded.image.width < decoded.width
        if not surveying.is_drawing(decoded.image):
            survey = Survey(decoded.width, decoded.height)
        elif is_reduced:
            return None
        else:
            survey = surveying.survey_of_drawing(decoded.image)
        wanted = as_wanted(0, survey, self.target.side, self.most_blocks)
        if (wanted.blocks == 1 and self.may_pass) or (wanted.blocks > 1 and is_reduced):
            return survey, {}
        views = views_of(survey, wanted.grid, self.target, overview=wanted.overview)
        return survey, {view: redrawing.draw(decoded, view, is_drawing=survey.is_drawing) for view in views}


@dataclass(frozen=True, slots=True)
class Draw:
    picture: StoredFile
    views: tuple[View, ...]

    @property
    def pictures(self) -> tuple[StoredFile, ...]:
        return (self.picture,)

    @property
    def reduction(self) -> int:
        whole = (0, 0, self.picture.width, self.picture.height)
        return max(1, min(max(size_of(view.box or whole)) // view.target.side for view in self.views))

    def run(self) -> list[bytes]:
        from bridge.media import decoding, redrawing, surveying

        decoded = decoding.decode(self.picture, self.reduction)
        is_drawing = surveying.is_drawing(decoded.image)
        return [redrawing.draw(decoded, view, is_drawing=is_drawing) for view in self.views]


@dataclass(frozen=True, slots=True)
class DrawSheet:
    pictures: tuple[StoredFile, ...]
    numbers: tuple[int, ...]
    layout: SheetLayout
    target: Target
    reduction: int = 1

    def run(self) -> bytes:
        from bridge.media import redrawing

        return redrawing.draw_sheet(self.pictures, self.numbers, self.layout, self.target)
