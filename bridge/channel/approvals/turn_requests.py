"""The requests of one turn: getting a decision on each, and passing it to the agent."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from enum import Enum, auto

import structlog

from bridge.agents.events import AgentError, PermissionOption, PermissionRequest
from bridge.agents.protocol import AgentBridge, SessionAddress
from bridge.channel.approvals.asks import masked, option_for, permission_ask, question_ask
from bridge.channel.approvals.pending import Approvals, Decision, OpenAsk
from bridge.channel.approvals.rules import Rules
from bridge.channel.host import AskOutcome
from bridge.channel.settings import CoreSettings
from bridge.model import Ask
from bridge.store.records import Turn

log = structlog.get_logger()

# The id of every request that one of our own tools makes.
_OUR_OWN = "dingbridge"


class Denial(Enum):
    PLAIN = auto()
    EXPLAINED = auto()  # The chat knows what comes next: the request timed out, or the person's reason follows.
    BY_RULE = auto()  # The turn may only plan.


class TurnRequests:
    """`while_asking` is entered for as long as a person is waited for. `denial` tells of the latest request."""

    def __init__(
        self,
        approvals: Approvals,
        rules: Rules,
        turn: Turn,
        agent_name: str,
        settings: CoreSettings,
        while_asking: Callable[[], AbstractAsyncContextManager[None]],
        on_settled: Callable[[str, AskOutcome], None],
    ) -> None:
        self.denial: Denial | None = None
        self._rules = rules
        self._approvals = approvals
        self._turn = turn
        self._agent_name = agent_name
        self._settings = settings
        self._while_asking = while_asking
        self._on_settled = on_settled
        self._open: list[OpenAsk] = []
        self._withdrawn: set[str] = set()
        self._rest_approved_by = ""

    @property
    def open_asks(self) -> list[Ask]:
        return [entry.ask for entry in self._open]

    def withdraw(self, request_id: str) -> None:
        self._withdrawn.add(request_id)  # In case `settle` has not begun yet.
        for entry in self._open:
            if entry.request.id == request_id:
                entry.decide(Decision("cancelled"))

    def withdraw_own(self) -> None:
        """Call it when the turn ends. A tool's call is not among the turn's tasks, and would go on asking."""
        self.withdraw(_OUR_OWN)

    async def settle(self, request: PermissionRequest, bridge: AgentBridge, session: SessionAddress) -> None:
        # The agent gets the decision before the stack unwinds, since the turn may then have to wait for a slot.
        async with AsyncExitStack() as asking:
            choice, answers = await self._decide(request, asking)
            if choice:
                option = option_for(request, choice)
                try:
                    await bridge.decide(session, request.id, option.id if option else None, answers)
                except AgentError as error:
                    log.warning("approval.undelivered", failure=error.failure, detail=str(error))

    async def confirm(self, title: str, detail: str) -> bool:
        """No rule and no earlier "approve-turn" settles it."""
        request = PermissionRequest(_OUR_OWN, title, detail, (PermissionOption("yes", "allow_once"),))
        request = masked(request, self._settings.secrets)
        async with AsyncExitStack() as asking:
            decision = await self._ask(request, permission_ask(request, self._settings.language), asking)
        return decision.outcome == "approved"

    async def _decide(self, request: PermissionRequest, asking: AsyncExitStack) -> tuple[str, list[str]]:
        """The choice, which is empty if the agent has taken the request back, and the answers to its questions."""
        verdict = await self._rules.verdict(request)
        may_act = self._approvals.is_asker_admitted(self._turn)
        if verdict == "deny" or (verdict and may_act and option_for(request, verdict)):
            log.info("approval.by_rule", verdict=verdict, kind=request.kind[:20])
            self.denial = Denial.BY_RULE if verdict == "deny" else None
            return verdict, []
        answers, shown = [], masked(request, self._settings.secrets)
        for question in shown.questions:
            decision = await self._ask(shown, question_ask(question), asking)
            if decision.outcome != "answered":
                break
            answers.append(", ".join(decision.values))
        if not request.questions:
            decision = await self._ask(shown, permission_ask(shown, self._settings.language), asking)
        if decision.outcome == "cancelled":
            return "", []
        if decision.outcome in ("denied", "expired"):
            self.denial = Denial.EXPLAINED if decision.outcome == "expired" or decision.has_reason else Denial.PLAIN
            return "deny", []
        self.denial = None
        if decision.is_first_hand:
            await self._rules.note_approved(request)
        return "approve" if request.questions else decision.values[0], answers

    async def _ask(self, request: PermissionRequest, ask: Ask, asking: AsyncExitStack) -> Decision:
        entry = self._approvals.open(self._turn, self._agent_name, request, ask)
        self._open.append(entry)
        decision = Decision("cancelled")
        try:
            if request.id in self._withdrawn:
                entry.decide(decision)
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
        is_approvable = (
            entry.ask.kind == "permission" and entry.request.id != _OUR_OWN and option_for(entry.request, "approve")
        )
        is_this_turns = self._turn.origin == "agent" or not self._rules.may_be_a_colleagues(entry.request)
        is_covered = self._rest_approved_by and is_approvable and is_this_turns
        if is_covered and self._approvals.is_asker_admitted(self._turn):
            entry.decide(Decision("approved", ["approve-turn"], self._rest_approved_by, is_first_hand=False))
