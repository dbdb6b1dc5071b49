"""The permission requests that a reader of the daemon's events knows to be open."""

import itertools
from collections.abc import Callable
from contextlib import suppress

from bridge.agents.events import AgentEvent, PermissionRequest, PermissionWithdrawn
from bridge.agents.json_values import object_at, text_at
from bridge.agents.permissions import (
    breaks_planning,
    interpret_permission,
    option_of_kind,
    permission_outcome,
    proposed_plan,
)
from bridge.model import Json
from daemon_client import DaemonSession, Interaction, NotFound


def daemon_id(raised_as: str) -> str:
    return raised_as.partition(" ")[0]


class DaemonRequests:
    """A request is raised under the daemon's id, and under another each time that it passes to another turn."""

    def __init__(self, session: DaemonSession, emit: Callable[[AgentEvent], None]) -> None:
        self._session = session
        self._emit = emit
        self._open: dict[str, Json] = {}
        self._raised: dict[str, str] = {}
        self._decided: set[str] = set()
        self._numbers = itertools.count(1)

    def opened(self, params: Json) -> None:
        self._open[text_at(params, "requestId")] = params

    def settled(self, request_id: str) -> None:
        self._open.pop(request_id, None)
        if (raised_as := self._raised.pop(request_id, None)) and request_id not in self._decided:
            self._emit(PermissionWithdrawn(raised_as))
        self._decided.discard(request_id)

    def has_passed_on(self, raised_as: str) -> bool:
        return self._raised.get(daemon_id(raised_as), raised_as) != raised_as

    def decided(self, raised_as: str) -> None:
        """Our own vote comes back as an event, which is no news."""
        if (request_id := daemon_id(raised_as)) in self._raised:
            self._decided.add(request_id)

    async def raise_new(self, *, plans: bool) -> None:
        for request_id in [each for each in self._open if each not in self._raised]:
            params = self._open[request_id]
            request, call = interpret_permission(request_id, params), object_at(params, "toolCall")
            if plans and breaks_planning(call):
                with suppress(NotFound):
                    await self._session.vote(request_id, permission_outcome(option_of_kind(request, "reject_once")))
                del self._open[request_id]
                if plan := proposed_plan(call):
                    self._emit(plan)
            else:
                self._raised[request_id] = request_id
                self._emit(request)

    def reissue(self) -> list[PermissionRequest]:
        undecided = [each for each in self._raised if each not in self._decided]
        self._raised |= {each: f"{each} {next(self._numbers)}" for each in undecided}
        return [interpret_permission(self._raised[each], self._open[each]) for each in undecided]

    async def catch_up(self) -> None:
        """Events that were missed may have opened or settled requests."""
        pending = {item.request_id: item for item in (await self._session.status()).pending_interactions}
        for request_id in self._open.keys() - pending.keys():
            self.settled(request_id)
        for request_id, interaction in pending.items():
            self._open.setdefault(request_id, _as_params(interaction))


def _as_params(interaction: Interaction) -> Json:
    """A session's status describes a request in other words than its event does."""
    action = interaction.action
    call = {
        "title": interaction.title or action.get("title"),
        "kind": action.get("type"),
        "content": action.get("content"),
        "locations": action.get("locations"),
        "rawInput": {"questions": interaction.questions} if interaction.questions else action.get("input"),
        "_meta": {"qwenInteractionKind": interaction.kind},
    }
    return {"toolCall": call, "options": [option | {"name": option.get("label")} for option in interaction.options]}
