"""`AgentBridge` over a running `qwen serve`."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress

import structlog

from bridge.agents.daemon.admission import Admission
from bridge.agents.daemon.budget import budget_for
from bridge.agents.daemon.link import NOT_LIVE, Link, as_agent_error
from bridge.agents.daemon.sessions import Sessions, Slot, new_session_id
from bridge.agents.daemon.turn import Turn
from bridge.agents.daemon.workspace import Workspace
from bridge.agents.events import AgentError, AgentEvent, Ended
from bridge.agents.protocol import AgentStatus, OnWait, Session
from bridge.agents.updates import permission_outcome
from bridge.model import Prompt
from bridge.settings import DaemonSettings
from bridge.tasks import Tasks
from daemon_client import DaemonError, DaemonSession, NotFound, Refused, SessionNotFound, Unauthorized

log = structlog.get_logger()

_CHECK_WHEN_READY = 5
_CHECK_WHEN_DOWN = 1
_CANCEL_AGAIN = 0.2
_CLOSE_TIMEOUT = 3


class DaemonBridge:
    def __init__(self, name: str, settings: DaemonSettings) -> None:
        self._name = name
        self._settings = settings
        self._link = Link(name, settings)
        self._sessions = Sessions(self._link)
        self._workspace = Workspace(self._link)
        self._budget = budget_for(self._link.client.address)
        self._turns: set[Turn] = set()
        self._tasks = Tasks()
        self._closed = False

    def start(self) -> None:
        self._tasks.spawn(self._watch(), detached=True)
        self._budget.join(self._adopt)

    async def open_session(self, known_id: str | None, on_wait: OnWait | None = None) -> Session:
        self._require_open()
        try:
            if known_id:
                try:
                    return await self._open(known_id, on_wait, blank=False)
                except Refused as error:
                    # A conflict means that `cwd` has changed since the session began.
                    if error.code not in ("session_not_found", "session_workspace_conflict"):
                        raise
                    log.info("agent.session_lost", agent=self._name, reason=error.code)
            return await self._open(new_session_id(), on_wait, blank=True)
        except DaemonError as error:
            raise as_agent_error(error) from None

    async def prompt(self, session_id: str, prompt: Prompt) -> AsyncGenerator[AgentEvent, None]:
        self._require_open()
        size = sum(image.size for image in prompt.images)
        turn = Turn(self._link, self._sessions, session_id, self._budget.request(size, self._settings.picture_budget))
        turn.send(self._tasks, prompt)
        async with aclosing(self._tracked(turn).listen()) as events:
            async for event in events:
                yield event

    async def recover(self, session_id: str, handle: str | None) -> AsyncGenerator[AgentEvent, None]:
        self._require_open()
        async with aclosing(self._pick_up(session_id, handle).listen()) as events:
            async for event in events:
                yield event

    async def decide(
        self, session_id: str, request_id: str, option_id: str | None, answers: Sequence[str] = ()
    ) -> None:
        self._require_open()
        for turn in self._turns_in(session_id):
            if turn.follower:
                turn.follower.decided(request_id)
        outcome = permission_outcome(option_id, answers)
        try:
            with self._sessions.using(session_id) as slot, suppress(NotFound):
                await self._sessions.call(slot, lambda session: session.vote(request_id, outcome))
        except DaemonError as error:
            raise as_agent_error(error) from None

    async def cancel(self, session_id: str) -> None:
        if self._closed:
            return
        turns = self._turns_in(session_id)
        for turn in turns:
            turn.stop()
        try:
            async with asyncio.timeout(self._settings.cancel_timeout):
                await self._cancel(session_id, turns)
        except TimeoutError:
            log.warning("agent.cancel_forced", agent=self._name, session=session_id)
            for turn in turns:
                turn.finish(Ended("cancelled"))
            await self._close_session(session_id, force=True)

    async def release(self, session_id: str) -> None:
        await self._close_session(session_id, force=False)

    def status(self) -> AgentStatus:
        if self._closed:
            return AgentStatus("stopped")
        link = self._link
        comebacks = link.outages if link.state == "ready" else max(link.outages - 1, 0)
        if link.state == "ready" and link.model_refusal:
            return AgentStatus("model_refused", len(self._sessions), comebacks, link.model_refusal)
        return AgentStatus(link.state, len(self._sessions), comebacks, link.last_error)

    async def close(self) -> None:
        """Sessions stay live and turns run on, for the next bridge or process to pick up."""
        self._closed = True
        running = [turn for turn in self._turns if turn.committed.is_set() and turn.share.size]
        self._budget.leave(
            self._adopt, [(turn.session_id, turn.admission and turn.admission.handle) for turn in running]
        )
        for turn in self._turns:
            turn.finish(AgentError("lost" if turn.committed.is_set() else "unavailable", "the bridge was closed"))
        await self._tasks.close()
        await self._link.client.close()

    def _require_open(self) -> None:
        if self._closed:
            raise AgentError("unavailable", "the bridge was closed")

    async def _watch(self) -> None:
        while True:
            with suppress(DaemonError):
                await self._link.check()
                await self._sessions.close_expired()
            pause = _CHECK_WHEN_READY if self._link.state == "ready" else _CHECK_WHEN_DOWN
            await asyncio.sleep(min(pause, self._settings.session_idle))

    async def _open(self, session_id: str, on_wait: OnWait | None, *, blank: bool) -> Session:
        with self._sessions.using(session_id, on_wait) as slot:
            slot.blank |= blank
            folder, asks = await self._folder_and_mode(slot)
            workspace = await self._workspace.if_shared(folder)
            slot.expects_prompt, slot.resume_told = True, slot.resumed
            return Session(session_id, slot.resumed, self._settings.images, workspace, asks)

    async def _folder_and_mode(self, slot: Slot) -> tuple[str, bool]:
        """A warm session costs no request: its turn sets the mode anyway, and so finds out if it was reloaded."""
        if slot.joined and self._sessions.is_warm(slot):
            return slot.joined.workspace, True
        folder, asks = await self._sessions.call(slot, self._set_mode)
        slot.opened_in = self._link.outages if asks else None
        return folder, asks

    async def _set_mode(self, session: DaemonSession) -> tuple[str, bool]:
        try:
            await session.set_approval_mode(self._settings.approval_mode)
        except Refused as error:
            if error.transient or isinstance(error, (*NOT_LIVE, Unauthorized)):
                raise
            log.warning("agent.mode_missing", agent=self._name, mode=self._settings.approval_mode, reason=str(error))
            return session.workspace, False
        return session.workspace, True

    def _tracked(self, turn: Turn) -> Turn:
        self._turns.add(turn)
        turn.task.add_done_callback(lambda _: self._turns.discard(turn))
        return turn

    def _turns_in(self, session_id: str) -> list[Turn]:
        return [turn for turn in self._turns if turn.session_id == session_id]

    def _pick_up(self, session_id: str, handle: str | None) -> Turn:
        admission = Admission.from_handle(handle) if handle else None
        # Until its size is known, a turn counts as the whole budget.
        size = self._settings.picture_budget if admission is None or admission.size is None else admission.size
        turn = Turn(self._link, self._sessions, session_id, self._budget.seize(size))
        turn.recover(self._tasks, admission)
        return self._tracked(turn)

    def _adopt(self, session_id: str, handle: str | None) -> None:
        self._pick_up(session_id, handle).mute()

    async def _cancel(self, session_id: str, turns: list[Turn]) -> None:
        """Asks again and again, since a prompt may be on its way or queued behind another."""
        session = self._link.client.session(session_id)
        while True:
            busy = True
            with suppress(DaemonError):
                try:
                    if busy := (await session.turn()).in_flight:
                        await session.cancel()
                except SessionNotFound:
                    busy = False
            if following := [turn.task for turn in turns if not turn.task.done()]:
                await asyncio.wait(following, timeout=_CANCEL_AGAIN)
            elif busy:
                await asyncio.sleep(_CANCEL_AGAIN)
            else:
                return

    async def _close_session(self, session_id: str, *, force: bool) -> None:
        if not self._closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT):
                    await self._sessions.close(session_id, force=force)
