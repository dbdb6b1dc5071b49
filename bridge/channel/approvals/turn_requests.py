"""The requests of one turn: getting a decision on each, and passing it to the agent."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack

import structlog

from bridge.agents.events import AgentError, PermissionRequest
from bridge.agents.protocol import AgentBridge, SessionAddress
from bridge.channel.approvals.asks import masked, option_for, permission_ask, question_ask
from bridge.channel.approvals.pending import Approvals, Decision, OpenAsk
from bridge.channel.host import AskOutcome
from bridge.channel.settings import CoreSettings
from bridge.model import Ask
from bridge.store.records import Turn

log = structlog.get_logger()


class TurnRequests:
    """`while_asking` is entered for as long as a person is waited for. `was_denied` tells of the latest request."""

    def __init__(
        self,
        approvals: Approvals,
        turn: Turn,
        agent_name: str,
        settings: CoreSettings,
        while_asking: Callable[[], AbstractAsyncContextManager[None]],
        on_settled: Callable[[str, AskOutcome], None],
    ) -> None:
        self.was_denied = False
        self._approvals = approvals
        self._turn = turn
        self._agent_name = agent_name
        self._settings = settings
        self._while_asking = while_asking
        self._on_settled = on_settled
        self._open: list[OpenAsk] = []
        self._rest_approved_by = ""

    @property
    def open_asks(self) -> list[Ask]:
        return [entry.ask for entry in self._open]

    def withdraw(self, request_id: str) -> None:
        for entry in self._open:
            if entry.request.id == request_id:
                entry.decide(Decision("cancelled"))

    async def settle(self, request: PermissionRequest, bridge: AgentBridge, session: SessionAddress) -> None:
        answers, request = [], masked(request, self._settings.secrets)
        # The agent gets the decision before the stack unwinds, since the turn may then have to wait for a slot.
        async with AsyncExitStack() as asking:
            for question in request.questions:
                decision = await self._ask(request, question_ask(question), asking)
                if decision.outcome != "answered":
                    break
                answers.append(", ".join(decision.values))
            if not request.questions:
                decision = await self._ask(request, permission_ask(request, self._settings.language), asking)
            if decision.outcome == "cancelled":
                return
            self.was_denied = decision.outcome in ("denied", "expired")
            choice = "deny" if self.was_denied else "approve" if request.questions else decision.values[0]
            option_id = option.id if (option := option_for(request, choice)) else None
            try:
                await bridge.decide(session, request.id, option_id, () if self.was_denied else answers)
            except AgentError as error:
                log.warning("approval.undelivered", failure=error.failure, detail=str(error))

    async def _ask(self, request: PermissionRequest, ask: Ask, asking: AsyncExitStack) -> Decision:
        entry = self._approvals.open(self._turn, self._agent_name, request, ask)
        self._open.append(entry)
        decision = Decision("cancelled")
        try:
            self._approve_if_covered(entry)
            if not entry.decision.done():
                await asking.enter_async_context(self._while_asking())
                await self._approvals.put_to_chat(entry)
            decision = entry.decision.result()
            if decision.outcome == "approved" and decision.values[0] == "approve-turn":
                self._rest_approved_by = decision.by
                for other in self._open:
                    self._approve_if_covered(other)
        finally:
            self._open.remove(entry)
            self._on_settled(ask.id, decision.outcome)
            await self._approvals.close(entry, decision)
        return decision

    def _approve_if_covered(self, entry: OpenAsk) -> None:
        is_approvable = entry.ask.kind == "permission" and option_for(entry.request, "approve")
        if self._rest_approved_by and is_approvable and self._approvals.is_asker_admitted(entry):
            entry.decide(Decision("approved", ["approve-turn"], self._rest_approved_by))
