"""Follows what a session does outside any prompt, from its first tool call until it is closed."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from bridge.agents import unprompted
from bridge.agents.daemon.link import RETRIES
from bridge.agents.daemon.requests import DaemonRequests
from bridge.agents.events import AgentError, AgentEvent, Ended, PermissionRequest, ToolCall, Working
from bridge.agents.json_values import object_at, text_at
from bridge.agents.updates import interpret_update, is_background
from bridge.agents.usage import round_usage, with_usage
from daemon_client import Cursor, DaemonError, DaemonSession, Event, SessionNotFound

Emit = Callable[[AgentEvent], None]

# The daemon sends no event when a task that has nothing to say ends.
_STATUS_INTERVAL = 2


class Background:
    def __init__(self, session: DaemonSession, announce: unprompted.Announce | None) -> None:
        self.unprompted = unprompted.Unprompted(announce, self._note_work)
        self.requests = DaemonRequests(session, self._add)
        self.plans = False
        self._session = session
        self._turn: Emit | None = None
        self._has_tasks = False
        self._working_since: float | None = None
        self._is_muted = self.is_closed = False
        self.own_turn_id = ""
        self._cursor = Cursor()
        self._in_backlog = True
        self._missed_events = False

    @property
    def has_work(self) -> bool:
        return self._has_tasks or self.unprompted.is_active

    @property
    def is_overdue(self) -> bool:
        since = self._working_since
        return since is not None and time.monotonic() - since > unprompted.LONGEST_BACKGROUND

    def attach(self, turn: Emit) -> None:
        """From now on everything goes to that turn."""
        self._turn, self._working_since = turn, None
        self.unprompted.give_way(turn)
        for request in self.requests.reissue():
            self._add(request)

    def detach(self, turn: Emit) -> None:
        if self._turn == turn:
            self._turn = None
            for request in self.requests.reissue():
                self._add(request)

    def stop(self, ending: Ended | AgentError) -> None:
        """What is left of the agent's own turn is dropped."""
        self._is_muted = True
        self.unprompted.close(ending)

    def close(self, ending: Ended | AgentError) -> None:
        self.is_closed, self._has_tasks = True, False
        self.stop(ending)

    async def until_own_turn_ends(self, *, unless: asyncio.Event) -> None:
        if self.unprompted.in_own_turn:
            async with asyncio.TaskGroup() as group:
                waits = [group.create_task(wait) for wait in (self.unprompted.until_own_turn_ends(), unless.wait())]
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                for wait in waits:
                    wait.cancel()

    async def check_tasks(self) -> None:
        with suppress(DaemonError):
            status = await self._session.status()
            self._has_tasks = status.active_work_state == "active" and not self.is_closed
            self._note_work()

    async def follow(self, cursor: Cursor) -> None:
        """Returns when the session is no longer live."""
        self._cursor, failures = cursor, 0
        polling = asyncio.create_task(self._poll())
        try:
            while True:
                try:
                    return await self._read()
                except DaemonError as error:
                    if isinstance(error, SessionNotFound) or not error.transient:
                        return None
                    failures += 1
                    await asyncio.sleep(RETRIES.after(failures))
        finally:
            polling.cancel()
            self.close(AgentError("lost", "the session ended while it worked in the background"))

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_STATUS_INTERVAL)
            if self._has_tasks and not self._turn:
                await self.check_tasks()

    async def _read(self) -> None:
        self._in_backlog = True
        async with aclosing(self._session.events(self._cursor)) as events:
            async for event in events:
                await self._handle(event)
                if event.id is not None:
                    self._cursor = Cursor(event.id, event.epoch)
                # A request in the backlog may be settled further on in it.
                if not self._in_backlog:
                    await self.requests.raise_new(plans=self.plans)

    async def _handle(self, event: Event) -> None:
        update = object_at(event.data, "update")
        # Whatever belongs to a prompt, ours or another client's, carries that prompt's id.
        is_unprompted = event.prompt_id in ("", self.own_turn_id) or is_background(update)
        match event.type:
            case "session_update" if text_at(update.get("_meta"), "source") == "background_notification_turn_started":
                self.own_turn_id, self._is_muted = event.prompt_id, False
                self.unprompted.begin_own_turn()
            case "session_update" if is_unprompted and not self._is_muted:
                # Text with no id at all may be the late output of a cancelled prompt.
                said = interpret_update(update) if event.prompt_id else Working()
                for each in with_usage(said, round_usage(update)):
                    self._add(each)
            case "permission_request" if is_unprompted:
                self.requests.opened(event.data)
            case "permission_resolved":
                self.requests.settled(text_at(event.data, "requestId"))
            case "turn_complete" if event.prompt_id == self.own_turn_id:
                await self.check_tasks()
                self.unprompted.end_own_turn(text_at(event.data, "stopReason"))
            case "state_resync_required":
                self._missed_events = True
            case "replay_complete":
                if self._missed_events and not (await self._session.status()).has_active_prompt:
                    await self.requests.catch_up()
                    self.unprompted.close(AgentError("lost", "the daemon no longer has all that the agent said"))
                self._in_backlog = self._missed_events = False

    def _add(self, event: AgentEvent) -> None:
        if isinstance(event, PermissionRequest):
            event = replace(event, is_background=True)
        if not self._turn:
            self.unprompted.add(event)
        else:
            # A tool call in the background must not make the prompt's answer look like narration.
            self._turn(Working() if isinstance(event, ToolCall) else event)

    def _note_work(self) -> None:
        self._working_since = (self._working_since or time.monotonic()) if self.has_work else None
