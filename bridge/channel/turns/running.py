"""One turn, from leaving its queue to its ending: prepare the prompt, commit, send, and follow the agent."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from dataclasses import replace

import structlog

from bridge.agents import events
from bridge.agents.events import AgentError, AgentEvent
from bridge.agents.protocol import SessionAddress, SessionChanged
from bridge.channel.approvals.pending import Approvals
from bridge.channel.approvals.turn_requests import TurnRequests
from bridge.channel.host import AskOutcome
from bridge.channel.outbox.answers import Answer
from bridge.channel.outbox.progress import ProgressDisplays
from bridge.channel.prompts.assembly import BuiltPrompt, PromptBuilder
from bridge.channel.registries import Channel, RunningAgent
from bridge.channel.sessions import OpenSession, SessionOpener, address_of
from bridge.channel.settings import CoreSettings
from bridge.channel.turns.answer_buffer import AnswerBuffer
from bridge.channel.turns.capacity import TurnSlot
from bridge.channel.turns.control import Phase, Stopped, TurnControl
from bridge.channel.turns.recorder import TurnRecorder
from bridge.model import Ask, Envelope, Outcome, StoreError, TurnState
from bridge.records import Step
from bridge.store.records import SessionRecord, Turn
from bridge.store.turns import Ending
from bridge.tasks import Tasks

log = structlog.get_logger()

_TELL_OF_WAIT_AFTER = 2
_SHORTEST_NOTED_WAIT = 0.05
_LONGEST_ANSWER_ON_THE_LOOP = 50_000
_MAY_BE_A_PICTURES_FAULT = (Outcome.CRASHED, Outcome.REJECTED, Outcome.TIMEOUT, Outcome.FILTERED)
_STOP_REASONS = {"max_tokens": Outcome.CUT_SHORT, "max_turn_requests": Outcome.CUT_SHORT, "refusal": Outcome.REFUSAL}


class RunningTurn:
    """Owns all the state of a turn under way. Others read it as a `LiveTurn`, and end it through `control`."""

    def __init__(
        self,
        turn: Turn,
        channel: Channel,
        agent: RunningAgent,
        settings: CoreSettings,
        *,
        sessions: SessionOpener,
        prompts: PromptBuilder,
        approvals: Approvals,
        recorder: TurnRecorder,
        displays: ProgressDisplays,
    ) -> None:
        self.turn = turn
        self.channel = channel
        self.agent = agent
        self.control = TurnControl(lambda: agent.settings.turn_timeout)
        self.started_at = time.monotonic()
        self._settings = settings
        self._sessions = sessions
        self._prompts = prompts
        self._recorder = recorder
        self._displays = displays
        self._slot = TurnSlot(agent.slots, turn.sender_id)
        self._buffer = AnswerBuffer(settings.limits.outgoing_file_bytes // 4, settings.secrets)
        self._requests = TurnRequests(approvals, turn, agent.name, settings, self._asking, self._ask_settled)
        self._tasks = Tasks()
        self._steps: list[Step] = []
        self._session: SessionRecord | None = None
        self._pictures_sent: Sequence[int] = ()
        self._address: SessionAddress | None = None
        self._needs_cancel = False
        self._was_told_to_wait = False

    # The LiveTurn protocol

    @property
    def id(self) -> int:
        return self.turn.id

    @property
    def envelope(self) -> Envelope:
        return self.turn.asked_by.envelope

    @property
    def activity(self) -> str:
        return self._buffer.activity

    @property
    def asks(self) -> Sequence[Ask]:
        return self._requests.open_asks

    def text(self) -> str:
        return self._buffer.text_so_far()

    # Its life

    def postpone_if_idle(self) -> None:
        """At shutdown, a turn that the agent is not working on yet is left queued for the next process."""
        if self.control.phase < Phase.SENT and not self._slot.is_held:
            self.control.stop(Outcome.POSTPONED)

    async def run(self) -> None:
        """Ends the turn whatever happens, unless the process is stopping; the next one then picks it up."""
        self._note_wait("queue", self.turn.waiting_since)
        with self.agent.in_use():
            ending = await self._find_ending()
            if ending.outcome is Outcome.POSTPONED:
                self._displays.close(self.id, TurnState.CANCELLED)
                return
            suspects = self._pictures_sent if ending.outcome in _MAY_BE_A_PICTURES_FAULT else ()
            ending = replace(
                ending, steps=[*self._steps, *self._buffer.tool_steps], suspects=suspects, session=self._session
            )
            # The chat hears of the ending at once, but the lane's next turn waits until the agent has stopped.
            await asyncio.gather(self._stop_agent(), self._end(ending))

    async def _find_ending(self) -> Ending:
        try:
            try:
                outcome = await self.control.run(self._recover if self.turn.state is TurnState.RUNNING else self._send)
            finally:
                await self._tasks.close()
            return await self._answer(outcome)
        except Stopped as stop:
            return self._recorder.notice_ending(self.turn, stop.outcome)
        except _NothingUsable as nothing:
            return self._recorder.notice_ending(self.turn, Outcome.NOTHING_USABLE, items=nothing)
        except AgentError as error:
            log.warning("turn.failed", failure=error.failure, detail=str(error))
            outcome, cause = Outcome(error.failure), str(error)
        except StoreError as error:
            log.error("store.failed", detail=str(error))
            outcome, cause = Outcome.DISK, str(error)
        except Exception as error:
            log.exception("turn.crashed")
            outcome, cause = Outcome.INTERNAL, type(error).__name__
        finally:
            self._buffer.drop_images()
        self._steps.append(Step(time.time(), "cause", {"cause": self._settings.secrets.mask(cause)}))
        return self._recorder.notice_ending(self.turn, outcome)

    async def _stop_agent(self) -> None:
        if self._address and self._needs_cancel:
            await self.agent.bridge.cancel(self._address)

    async def _end(self, ending: Ending) -> None:
        replies = await self._recorder.end(self.turn, ending)
        self.control.mark_ended()
        self._displays.close(self.id, ending.outcome.state, replies)

    # Prepare, commit, send

    async def _send(self) -> Outcome:
        async with AsyncExitStack() as held:
            with self._waiting_for("other turns"), self._telling_of_a_long_wait():
                await held.enter_async_context(self._slot)
            self.control.mark_preparing()
            self._displays.open(self.channel, self)
            try:
                stream = await self._prepare_and_commit(held, accept_change=False)
            except SessionChanged:
                stream = await self._prepare_and_commit(held, accept_change=True)
            return await self._follow(stream)

    async def _prepare_and_commit(
        self, held: AsyncExitStack, *, accept_change: bool
    ) -> AsyncGenerator[AgentEvent, None]:
        """The prompt leaves when the stream that this returns is first read."""
        with self._waiting_for("session"):
            async with self._slot.lent_on_wait(self._tell_of_wait) as on_wait:
                session = await self._sessions.open(self.turn, self.agent, on_wait)
        # A process of its own is kept for the prompt that should follow, until that is sent or cancelled.
        self._address, self._needs_cancel = session.live.address, bool(session.live.address.process_key)
        with self._waiting_for("attachments"):
            built = await self._build_prompt(session)
        if not built.prompt:
            self._steps += built.steps
            raise _NothingUsable("\n".join(built.missing))
        with self._waiting_for("back end"):
            async with self._slot.lent_on_wait(self._tell_of_wait) as on_wait:
                preparing = self.agent.bridge.prepare(session.live, built.prompt, on_wait, accept_change=accept_change)
                prepared = await held.enter_async_context(preparing)
        await self._commit(session, built)
        return prepared.send()

    async def _build_prompt(self, session: OpenSession) -> BuiltPrompt:
        if self.turn.attachments:
            async with self._slot.lent():  # Or a few chats with slow downloads would keep every other from the agent.
                await self._prompts.until_downloaded(self.turn)
        async with self._recorder.preparing(self.turn):
            return await self._prompts.build(self.turn, session, self.agent.settings, self.channel.settings)

    async def _commit(self, session: OpenSession, built: BuiltPrompt) -> None:
        self.control.mark_sent()
        steps, self._steps = [*self._steps, *built.steps], []
        notices = self._recorder.asker(self.turn).notice("\n".join(built.notices)) if built.notices else []
        session_id = await self._recorder.start(self.turn, session.record, steps, notices)
        # Only now is the prompt sure to leave, so only now does the session count as having had it.
        self._session, self._pictures_sent = built.session_after._replace(id=session_id), built.attachment_ids
        self._prompts.committed(self.turn)
        waited = round((time.time() - self.turn.asked_by.received_at) * 1000)
        log.info("turn.started", images=len(built.attachment_ids), messages=len(self.turn.messages), ms=waited)

    async def _recover(self) -> Outcome:
        """Follows a turn that an earlier process sent, where the back end can."""
        self.control.mark_sent()
        self._displays.open(self.channel, self)
        self._session = await self._sessions.of_running(self.turn, self.agent)
        self._address = address_of(self._session)
        return await self._follow(self.agent.bridge.recover(self._address, self.turn.handle))

    # Following the agent

    async def _follow(self, stream: AsyncGenerator[AgentEvent, None]) -> Outcome:
        self._needs_cancel = True
        async with aclosing(stream):
            async for event in stream:
                self.control.heard()
                if isinstance(event, events.Ended):
                    self._needs_cancel = False
                    if event.stop_reason == "cancelled":
                        raise Stopped(Outcome.DENIED if self._requests.was_denied else Outcome.STOPPED)
                    return _STOP_REASONS.get(event.stop_reason, Outcome.ANSWERED)
                if not isinstance(event, events.Working):
                    await self._handle(event)
                    self._displays.changed(self.id)
                    self._recorder.streamed(self.turn)
                if self._buffer.is_full:
                    return Outcome.CUT_SHORT
        raise AgentError("lost", "the events ended before the turn did")

    async def _handle(self, event: AgentEvent) -> None:
        match event:
            case events.Text():
                self._buffer.add_text(event)
            case events.ToolCall():
                self._buffer.add_tool_call(event, time.time())
            case events.ImageOutput():
                self._buffer.add_image(event)
            case events.PermissionRequest() if self._address:
                self._tasks.spawn(self._requests.settle(event, self.agent.bridge, self._address))
            case events.PermissionWithdrawn():
                self._requests.withdraw(event.id)
            case events.ModeRestored():
                await self._recorder.tell(self.turn, "mode_restored", mode=event.mode[:80])
            case events.Accepted():
                await self._recorder.accepted(self.turn, event.handle)

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        async with self._slot.lent():
            with self.control.clock_paused():
                yield

    def _ask_settled(self, ask_id: str, outcome: AskOutcome) -> None:
        self._displays.settled(self.id, ask_id, outcome)

    async def _answer(self, outcome: Outcome) -> Ending:
        turn, was_denied = self.turn, self._requests.was_denied
        if len(self._buffer) < _LONGEST_ANSWER_ON_THE_LOOP:
            text, files = self._buffer.answer(was_denied=was_denied)
        else:
            text, files = await asyncio.to_thread(self._buffer.answer, was_denied=was_denied)
        folder = self._session.folder if self._session else None
        replies = await Answer(self._settings, turn, self._recorder.asker(turn), folder).replies(text, files)
        if outcome is Outcome.CUT_SHORT:
            return Ending(outcome, text, [*replies, *self._recorder.notice_ending(turn, outcome).replies])
        if replies:
            return Ending(Outcome.ANSWERED, text, replies)
        if outcome is Outcome.ANSWERED:
            outcome = Outcome.DENIED if was_denied else Outcome.EMPTY
        return self._recorder.notice_ending(turn, outcome)

    # Waiting

    async def _tell_of_wait(self) -> None:
        if not self._was_told_to_wait:
            self._was_told_to_wait = True
            log.info("turn.waiting")
            await self._recorder.tell(self.turn, "waiting")

    @contextmanager
    def _telling_of_a_long_wait(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_TELL_OF_WAIT_AFTER, lambda: self._tasks.spawn(self._tell_of_wait()))
        try:
            yield
        finally:
            timer.cancel()

    @contextmanager
    def _waiting_for(self, reason: str) -> Iterator[None]:
        since = time.monotonic()
        yield
        self._note_wait(reason, since)

    def _note_wait(self, reason: str, since: float) -> None:
        if (seconds := time.monotonic() - since) >= _SHORTEST_NOTED_WAIT:
            self._steps.append(Step(time.time(), "wait", {"reason": reason, "seconds": round(seconds, 2)}))


class _NothingUsable(Exception):
    """No part of the turn can be given to the agent. Its text lists the parts for the sender."""
