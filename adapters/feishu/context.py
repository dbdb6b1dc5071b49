"""What a channel's cards and reactions share."""

from collections.abc import Callable
from dataclasses import dataclass

from adapters.feishu.api import Api
from adapters.feishu.replies import Replies
from bridge.kit.cleanups import Cleanups
from bridge.model import Json
from bridge.tasks import Tasks


@dataclass(frozen=True, slots=True)
class ProgressContext:
    """`api_for` takes a message's route."""

    api_for: Callable[[Json], Api]
    replies: Replies
    cleanups: Cleanups
    tasks: Tasks
    say: Callable[[str], str]
