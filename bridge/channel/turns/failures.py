"""From an error that ended a turn to its outcome, and to what its sender and the operator are told."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import structlog

from bridge.agents.events import AgentError
from bridge.channel.settings import CoreSettings
from bridge.channel.turns.control import Stopped
from bridge.channel.turns.preparation import NothingUsable
from bridge.channel.workspaces import explain_error
from bridge.model import Outcome, StoreError
from bridge.records import Step
from bridge.workspaces.errors import WorkspaceError

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class TurnFailure:
    """`values` fill in the outcome's notice."""

    outcome: Outcome
    steps: Sequence[Step] = ()
    values: Mapping[str, str] = field(default_factory=dict)


def explain_failure(error: Exception, settings: CoreSettings) -> TurnFailure:
    """Also logs it."""

    def caused_by(cause: str) -> list[Step]:
        return [Step(time.time(), "cause", {"cause": settings.secrets.mask(cause)})]

    match error:
        case Stopped():
            return TurnFailure(error.outcome)
        case NothingUsable():
            return TurnFailure(Outcome.NOTHING_USABLE, error.built.steps, {"items": error.built.missing})
        case WorkspaceError():
            log.warning("workspace.failed", reason=error.reason.value)
            return TurnFailure(Outcome.WORKSPACE, caused_by(error.reason), {"cause": explain_error(error, settings)})
        case AgentError():
            log.warning("turn.failed", failure=error.failure, detail=str(error))
            return TurnFailure(Outcome(error.failure), caused_by(str(error)))
        case StoreError():
            log.error("store.failed", detail=str(error))
            return TurnFailure(Outcome.DISK, caused_by(str(error)))
    log.error("turn.crashed", exc_info=error)
    return TurnFailure(Outcome.INTERNAL, caused_by(type(error).__name__))
