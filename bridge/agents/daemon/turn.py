"""One turn, from its place in the budget to the daemon's word that it ended.

The work runs in a task of its own, because a turn holds its share of the budget even when nobody listens any more.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

import structlog

from bridge.agents.daemon.admission import Admission, find_admission
from bridge.agents.daemon.budget import Share, budget_for
from bridge.agents.daemon.follower import Follower
from bridge.agents.daemon.link import Link, as_agent_error
from bridge.agents.daemon.sessions import Sessions, Slot, is_ours
from bridge.agents.daemon.uploads import Uploads
from bridge.agents.events import Accepted, AgentError, AgentEvent, Ended, Failure, Reloaded, Sending, Waiting
from bridge.agents.model_errors import MODEL_REFUSALS
from bridge.model import Prompt
from bridge.tasks import Tasks
from daemon_client import Attachment, DaemonError, DaemonSession, NotFound, SessionNotFound

log = structlog.get_logger()
T = TypeVar("T")

_LONGEST_PAUSE = 3
# Time enough for the caller to record `Sending`. After a longer delay the mode is set again.
_MODE_HOLDS = 0.05


class Turn:
    """`committed` holds from the moment that the prompt may be with the daemon."""

    task: asyncio.Task[None]

    def __init__(self, link: Link, sessions: Sessions, session_id: str, share: Share) -> None:
        self.session_id = session_id
        self.share = share
        self.admission: Admission | None = None
        self.follower: Follower | None = None
        self.committed = asyncio.Event()
        self._link = link
        self._sessions = sessions
        self._budget = budget_for(link.client.address)
        self._events: asyncio.Queue[AgentEvent | Exception] = asyncio.Queue()
        self._heard = True
        self._stopping = False
        self._knows_of_resume = False
        self._goes_on_after_reload = asyncio.Event()
        self._mode_set_by = ""
        self._mode_set_at = 0.0

    def send(self, tasks: Tasks, prompt: Prompt) -> None:
        self._start(tasks, lambda slot: self._send(slot, prompt))

    def recover(self, tasks: Tasks, admission: Admission | None) -> None:
        self.admission = admission
        self.committed.set()
        self._start(tasks, self._recover)

    async def listen(self) -> AsyncGenerator[AgentEvent, None]:
        try:
            while True:
                event = await self._events.get()
                if isinstance(event, Exception):
                    raise event
                yield event
                if isinstance(event, Ended):
                    return
                if isinstance(event, Sending):
                    self.committed.set()
                elif isinstance(event, Reloaded):
                    self._goes_on_after_reload.set()
        finally:
            # Neither unread pictures nor a cycle between an error and its traceback may outlive the turn.
            event, self._events = Ended(""), asyncio.Queue()
            self.mute()
            if not self.committed.is_set():
                self.stop()

    def mute(self) -> None:
        self._heard = False

    def stop(self) -> None:
        """Keeps a prompt that has not left from leaving."""
        if not self._stopping and not self.committed.is_set():
            self.finish(Ended("cancelled"))
            self.task.cancel()
        self._stopping = True

    def finish(self, ending: Ended | Exception) -> None:
        self._emit(ending)
        self.mute()

    def _emit(self, event: AgentEvent | Exception) -> None:
        if self._heard:
            self._events.put_nowait(event)

    def _start(self, tasks: Tasks, work: Callable[[Slot], Awaitable[Ended]]) -> None:
        self.task = tasks.spawn(self._run(work))
        self.task.add_done_callback(self._ended)

    def _ended(self, _: object) -> None:
        self.follower = None
        self._budget.release(self.share)
        self._sessions.wake_waiting()

    async def _run(self, work: Callable[[Slot], Awaitable[Ended]]) -> None:
        try:
            self._knows_of_resume = self._sessions.claim(self.session_id)
            await self._wait_for_budget()
            with self._sessions.using(self.session_id, self._waits_for_session) as slot:
                self.finish(await work(slot))
        except DaemonError as error:
            self.finish(as_agent_error(error))
        except AgentError as error:
            if error.failure in MODEL_REFUSALS:
                self._link.model_refusal = str(error)
            self.finish(AgentError(error.failure, str(error)))
        except Exception as error:
            self.finish(error)

    async def _wait_for_budget(self) -> None:
        """Meanwhile its session may give way to others, among them the very turns that it waits for."""
        if not self.share.granted.is_set():
            log.info("daemon.budget_wait", bytes=self.share.size)
            self._emit(Waiting())
            self._sessions.wake_waiting()
            await self.share.granted.wait()

    async def _waits_for_session(self) -> None:
        if not self.committed.is_set():
            self._emit(Waiting())

    async def _send(self, slot: Slot, prompt: Prompt) -> Ended:
        if not slot.joined:
            # It was closed to make room after it was opened, perhaps before its first prompt.
            slot.blank = is_ours(slot.id)
        uploads = Uploads(self._sessions, slot)
        try:
            references = await self._prepare(slot, uploads, prompt)
            self._emit(Sending())
            await self.committed.wait()
            await self._sessions.call(slot, lambda session: self._post(session, prompt.text, references))
        except _Stopped:
            await uploads.delete()
            return Ended("cancelled")
        except _Unanswered:
            log.warning("daemon.receipt_lost")
            if not await self._find(self.share.size):
                raise AgentError("lost", "the prompt got no answer, and the daemon shows no sign of it") from None
        except (AgentError, DaemonError, asyncio.CancelledError) as error:
            if not (isinstance(error, asyncio.CancelledError) and self.committed.is_set()):
                await uploads.delete()
            raise
        # After a resume that this prompt was not built for, the next one brings the pictures back.
        slot.resumed &= prompt.is_command or not self._knows_of_resume
        slot.blank = False
        ending = await self._follow(slot, forgotten="crashed")
        if ending.stop_reason != "cancelled" and not prompt.is_command:
            self._link.model_refusal = ""
        return ending

    async def _prepare(self, slot: Slot, uploads: Uploads, prompt: Prompt) -> list[Attachment]:
        try:
            if prompt.images and not slot.joined:
                # Resumed first, so that nothing is uploaded for a prompt that is then built again.
                await self._sessions.call(slot, self._set_mode)
                if self._report_reload(slot):
                    await self._goes_on_after_reload.wait()
            references = await uploads.send(prompt.images)
            await self._sessions.call(slot, self._set_mode)
            return references
        finally:
            self._report_reload(slot)  # After a failure too, since a session that is gone has to be replaced.

    def _report_reload(self, slot: Slot) -> bool:
        is_news = slot.resumed and not self._knows_of_resume and not self._goes_on_after_reload.is_set()
        if is_news:
            self._emit(Reloaded())
        return is_news

    async def _set_mode(self, session: DaemonSession) -> None:
        """No prompt runs under a mode that a resume or another client changed. `find_admission` relies on it too."""
        await session.set_approval_mode(self._link.settings.approval_mode)
        self._mode_set_by, self._mode_set_at = session.client_id, time.monotonic()

    async def _post(self, session: DaemonSession, text: str, references: list[Attachment]) -> None:
        if session.client_id != self._mode_set_by or time.monotonic() - self._mode_set_at > _MODE_HOLDS:
            await self._set_mode(session)
        if self._stopping:
            raise _Stopped
        try:
            receipt = await session.prompt(text, references)
        except DaemonError as error:
            if error.maybe_applied:
                raise _Unanswered from None
            raise
        self._accept(Admission(receipt.prompt_id, receipt.cursor, self.share.size))

    async def _recover(self, slot: Slot) -> Ended:
        slot.recovered = True
        if not self.admission and not await self._find(None):
            raise AgentError("lost", "the daemon shows no sign of the prompt")
        return await self._follow(slot, forgotten="lost")

    async def _find(self, size: int | None) -> bool:
        session = self._link.client.session(self.session_id)
        mode = self._link.settings.approval_mode
        found = await self._outlast(lambda: find_admission(session, mode, self._mode_set_by), "lost")
        if found:
            self._accept(found if size is None else found._replace(size=size))
        return found is not None

    def _accept(self, admission: Admission) -> None:
        self.admission = admission
        if admission.size is not None:
            self._budget.resize(self.share, admission.size)
        self._emit(Accepted(admission.handle))

    async def _follow(self, slot: Slot, forgotten: Failure) -> Ended:
        assert self.admission
        session, mode = self._link.client.session(self.session_id), self._link.settings.approval_mode
        follower = self.follower = Follower(session, self.admission, mode, self._emit)
        return await self._outlast(lambda: self._until_ended(slot, follower, forgotten), forgotten)

    async def _until_ended(self, slot: Slot, follower: Follower, forgotten: Failure) -> Ended:
        ending = None
        try:
            while not ending:
                try:
                    ending = await follower.stream() or await follower.conclude()
                except SessionNotFound:
                    # A session that is not live runs nothing, but the turn may have ended before it closed.
                    self._budget.resize(self.share, 0)
                    ending = await self._sessions.call(slot, lambda _: follower.conclude())
        except NotFound as error:
            # A 404 with no code is a gateway's, and says nothing about the turn.
            if not error.code:
                raise
            raise AgentError(forgotten, f"the daemon has no record of the turn: {error.code}") from None
        return ending

    async def _outlast(self, work: Callable[[], Awaitable[T]], failure: Failure) -> T:
        """Repeats `work` through an outage. The listener is told of a long one, but the share stays held."""
        since, pause = 0.0, 0.0
        progress: object = None
        while True:
            try:
                return await work()
            except DaemonError as error:
                self._link.note(error)
                # An outage is a new one if a stream was opened since the last.
                if progress != (progress := self.follower.connections if self.follower else 0):
                    since, pause = time.monotonic(), 0.05
                if not error.transient or time.monotonic() - since >= self._link.settings.start_timeout:
                    self.finish(as_agent_error(error, failure))
                if not self._heard and not self.share.size:
                    raise
                pause = min(pause * 2, _LONGEST_PAUSE)
                await asyncio.sleep(max(pause, error.retry_after or 0))


class _Stopped(Exception):
    """The turn was cancelled before its prompt was admitted."""


class _Unanswered(Exception):
    """The prompt may or may not have been admitted, so it must not be sent again."""
