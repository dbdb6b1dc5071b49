"""One turn on the daemon: waiting for the picture budget, uploading, sending, and following it to its end.

The work runs in a task of its own, because a turn holds its part of the budget even when nobody listens any more.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

import structlog

from bridge.agents.daemon.admission import AdmittedPrompt, find_admission
from bridge.agents.daemon.background import Background
from bridge.agents.daemon.budget import Budget, Reservation
from bridge.agents.daemon.follower import PromptFollower
from bridge.agents.daemon.link import RETRIES, DaemonLink, as_agent_error
from bridge.agents.daemon.sessions import DaemonSessions, SessionState, is_ours
from bridge.agents.daemon.uploads import Uploads
from bridge.agents.events import Accepted, AgentError, AgentEvent, Ended, Failure, PermissionRequest, ToolCall
from bridge.agents.model_errors import MODEL_REFUSALS
from bridge.agents.protocol import OnWait, SessionChanged
from bridge.model import Prompt
from bridge.tasks import Tasks
from daemon_client import Attachment, Cursor, DaemonError, DaemonSession, NotFound, SessionNotFound

log = structlog.get_logger()
T = TypeVar("T")

# Time enough for the caller to record that the turn is running. After a longer delay the mode is set again.
_MODE_HOLDS = 0.05


class DaemonTurn:
    """`committed` holds from the moment that the prompt may be with the daemon."""

    task: asyncio.Task[None]

    def __init__(
        self,
        link: DaemonLink,
        sessions: DaemonSessions,
        budget: Budget,
        session_id: str,
        reservation: Reservation,
        watch: Callable[[SessionState, Cursor], Background],
        *,
        plans: bool,
    ) -> None:
        """`watch` starts following what the session does in the background, from that event on."""
        self._watch = watch
        self._plans = plans
        self._background: Background | None = None
        self.session_id = session_id
        self.reservation = reservation
        self.admission: AdmittedPrompt | None = None
        self.follower: PromptFollower | None = None
        self.committed = asyncio.Event()
        self._link = link
        self._sessions = sessions
        self._budget = budget
        self._events: asyncio.Queue[AgentEvent | Exception] = asyncio.Queue()
        self._prepared = asyncio.Event()
        self._has_reader = True
        self._failed = False
        self._stopping = asyncio.Event()
        self._on_wait: OnWait | None = None
        self._mode_set_by = ""
        self._mode_set_at = 0.0

    def begin(
        self, tasks: Tasks, prompt: Prompt, on_wait: OnWait | None, *, knows_of_resume: bool, accept_change: bool
    ) -> None:
        self._on_wait = on_wait
        self._attach(self._sessions.background_of(self.session_id))
        self._start(tasks, lambda state: self._send(state, prompt, knows_of_resume, accept_change))

    def recover(self, tasks: Tasks, admission: AdmittedPrompt | None) -> None:
        self.admission = admission
        self.committed.set()
        self._start(tasks, self._recover)

    async def until_prepared(self) -> None:
        await self._prepared.wait()
        if self._failed:
            await self._next_event()

    async def send(self) -> AsyncGenerator[AgentEvent, None]:
        if not self._stopping.is_set():
            self.committed.set()
        async with aclosing(self.events()) as events:
            async for event in events:
                yield event

    async def events(self) -> AsyncGenerator[AgentEvent, None]:
        try:
            while not isinstance(event := await self._next_event(), Ended):
                yield event
            yield event
        finally:
            self.drop_reader()
            self._events = asyncio.Queue()

    async def _next_event(self) -> AgentEvent:
        event = await self._events.get()
        try:
            if isinstance(event, Exception):
                raise event
            return event
        finally:
            del event  # An error kept here would form a cycle with its traceback, which holds the turn's pictures.

    def drop_reader(self) -> None:
        self._has_reader = False
        self._detach()

    def _attach(self, background: Background | None) -> None:
        if background and background is not self._background and self._has_reader:
            self._background, background.plans = background, self._plans
            background.attach(self._emit)

    def _detach(self) -> None:
        if background := self._background:
            self._background = None
            # Until the prompt is sent, all that this turn holds came unprompted.
            while not self.committed.is_set() and not self._events.empty():
                if not isinstance(event := self._events.get_nowait(), Exception | PermissionRequest):
                    background.unprompted.add(event)
            background.detach(self._emit)

    def stop(self) -> None:
        """Makes sure that a prompt that has not been sent yet is never sent."""
        if not self._stopping.is_set() and not self.committed.is_set():
            self.finish(Ended("cancelled"))
            self.task.cancel()
        self._stopping.set()

    def finish(self, ending: Ended | Exception) -> None:
        self._detach()
        self._failed |= self._has_reader and isinstance(ending, Exception)
        self._emit(ending)
        self._prepared.set()
        self.drop_reader()

    def _emit(self, event: AgentEvent | Exception) -> None:
        if self._has_reader:
            self._events.put_nowait(event)

    def _start(self, tasks: Tasks, work: Callable[[SessionState], Awaitable[Ended]]) -> None:
        self.task = tasks.spawn(self._run(work))
        self.task.add_done_callback(self._ended)

    def _ended(self, _: object) -> None:
        self.follower = self._on_wait = None
        self._budget.release(self.reservation)
        self._sessions.wake_waiting()

    async def _run(self, work: Callable[[SessionState], Awaitable[Ended]]) -> None:
        try:
            self._sessions.prompt_arrived(self.session_id)
            await self._wait_for_budget()
            with self._sessions.using(self.session_id, self._report_wait) as state:
                self.finish(await work(state))
        except DaemonError as error:
            self.finish(as_agent_error(error))
        except AgentError as error:
            if error.failure in MODEL_REFUSALS:
                self._link.model_refusal = str(error)
            self.finish(AgentError(error.failure, str(error)))
        except Exception as error:
            self.finish(error)

    async def _wait_for_budget(self) -> None:
        """Its session may be closed meanwhile, because the turns ahead of it may need room for theirs."""
        if not self.reservation.granted.is_set():
            log.info("daemon.budget_wait", bytes=self.reservation.size)
            self._sessions.wake_waiting()
            await self._report_wait()
            await self.reservation.granted.wait()

    async def _report_wait(self) -> None:
        if self._on_wait and not self.committed.is_set():
            await self._on_wait()

    async def _send(self, state: SessionState, prompt: Prompt, knows_of_resume: bool, accept_change: bool) -> Ended:
        if not state.joined:
            # It was closed to make room after it was opened, perhaps before its first prompt.
            state.never_prompted = is_ours(state.id)
        uploads = Uploads(self._sessions, state)
        try:
            references = await self._prepare(state, uploads, prompt, may_be_resumed=knows_of_resume or accept_change)
            self._prepared.set()
            await self.committed.wait()
            if self._background:
                await self._background.until_own_turn_ends(unless=self._stopping)
            await self._sessions.call(state, lambda session: self._post(session, prompt.text, references))
        except _Stopped:
            await uploads.delete()
            return Ended("cancelled")
        except _Unanswered:
            log.warning("daemon.receipt_lost")
            if not await self._find(self.reservation.size):
                raise AgentError("lost", "the prompt got no answer, and the daemon shows no sign of it") from None
        except (AgentError, DaemonError, SessionChanged, asyncio.CancelledError) as error:
            if not (isinstance(error, asyncio.CancelledError) and self.committed.is_set()):
                await uploads.delete()
            raise
        # After a resume that this prompt was not built for, the next one brings the pictures back.
        state.resumed &= prompt.is_command or not knows_of_resume
        state.never_prompted = False
        ending = await self._follow(state, forgotten="crashed")
        if ending.stop_reason != "cancelled" and not prompt.is_command:
            self._link.model_refusal = ""
        return ending

    async def _prepare(
        self, state: SessionState, uploads: Uploads, prompt: Prompt, *, may_be_resumed: bool
    ) -> list[Attachment]:
        def require_unchanged() -> None:
            if state.resumed and not may_be_resumed:
                raise SessionChanged

        try:
            if prompt.images and not state.joined:
                # Resumed first, so that nothing is uploaded for a prompt that is then built again.
                await self._sessions.call(state, self._set_mode)
                require_unchanged()
            references = await uploads.send(prompt.images)
            await self._sessions.call(state, self._set_mode)
        except (AgentError, DaemonError):
            require_unchanged()  # The session may be gone for good, and then opening it again replaces it.
            raise
        require_unchanged()
        return references

    async def _set_mode(self, session: DaemonSession) -> None:
        """No prompt runs under a mode that a resume or another client changed. `find_admission` relies on it too."""
        await session.set_approval_mode(self._link.mode(plans=self._plans))
        self._mode_set_by, self._mode_set_at = session.client_id, time.monotonic()

    async def _post(self, session: DaemonSession, text: str, references: list[Attachment]) -> None:
        if session.client_id != self._mode_set_by or time.monotonic() - self._mode_set_at > _MODE_HOLDS:
            await self._set_mode(session)
        if self._stopping.is_set():
            raise _Stopped
        try:
            receipt = await session.prompt(text, references)
        except DaemonError as error:
            if error.maybe_applied:
                raise _Unanswered from None
            raise
        self._accept(AdmittedPrompt(receipt.prompt_id, receipt.cursor, self.reservation.size, self._plans))

    async def _recover(self, state: SessionState) -> Ended:
        state.recovered = True
        if not self.admission and not await self._find(None):
            raise AgentError("lost", "the daemon shows no sign of the prompt")
        return await self._follow(state, forgotten="lost")

    async def _find(self, size: int | None) -> bool:
        session = self._link.client.session(self.session_id)
        mode = self._link.mode(plans=self._plans)
        found = await self._retry_through_outage(lambda: find_admission(session, mode, self._mode_set_by), "lost")
        if found:
            self._accept(found if size is None else found._replace(size=size))
        return found is not None

    def _accept(self, admission: AdmittedPrompt) -> None:
        self.admission = admission
        if admission.size is not None:
            self._budget.resize(self.reservation, admission.size)
        self._emit(Accepted(admission.handle))

    async def _follow(self, state: SessionState, forgotten: Failure) -> Ended:
        assert self.admission
        session, mode = self._link.client.session(self.session_id), self._link.settings.approval_mode

        def emit(event: AgentEvent | AgentError) -> None:
            # Only a tool can start work in the background.
            if isinstance(event, ToolCall):
                self._attach(self._watch(state, follower.cursor))
            self._emit(event)

        follower = self.follower = PromptFollower(session, self.admission, mode, emit)
        ending = await self._retry_through_outage(lambda: self._until_ended(state, follower, forgotten), forgotten)
        if state.background:
            await state.background.check_tasks()
        return ending

    async def _until_ended(self, state: SessionState, follower: PromptFollower, forgotten: Failure) -> Ended:
        ending = None
        try:
            while not ending:
                try:
                    ending = await follower.stream() or await follower.conclude()
                except SessionNotFound:
                    # A session that is not live runs nothing, but the turn may have ended before it closed.
                    self._budget.resize(self.reservation, 0)
                    ending = await self._sessions.call(state, lambda _: follower.conclude())
        except NotFound as error:
            # A 404 with no code is a gateway's, and says nothing about the turn.
            if not error.code:
                raise
            raise AgentError(forgotten, f"the daemon has no record of the turn: {error.code}") from None
        return ending

    async def _retry_through_outage(self, work: Callable[[], Awaitable[T]], failure: Failure) -> T:
        """After `start_timeout` the reader gets an error, but a turn with pictures goes on holding its budget."""
        since, failures = 0.0, 0
        connections_before: int | None = None
        while True:
            try:
                return await work()
            except DaemonError as error:
                self._link.note(error)
                # An outage is a new one if a stream was opened since the last.
                connections = self.follower.connections if self.follower else 0
                if connections != connections_before:
                    since, failures, connections_before = time.monotonic(), 0, connections
                if not error.transient or time.monotonic() - since >= self._link.settings.start_timeout:
                    self.finish(as_agent_error(error, failure))
                if not self._has_reader and not self.reservation.size:
                    raise
                failures += 1
                await asyncio.sleep(max(RETRIES.after(failures), error.retry_after or 0))


class _Stopped(Exception):
    """The turn was cancelled before its prompt was admitted."""


class _Unanswered(Exception):
    """The prompt may or may not have been admitted, so it must not be sent again."""
