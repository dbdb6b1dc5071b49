"""Calls that remove a reaction or close a card. They are stored beforehand, so that a crash does not lose them."""

import asyncio
import math
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import structlog

from bridge.kit.backoff import Backoff
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError, Fault
from bridge.kit.nodes import Nodes
from bridge.kit.notes import BestEffortNotes, Notes
from bridge.kit.settings import LinkSettings
from bridge.model import Json, StoreError
from bridge.tasks import Tasks

log = structlog.get_logger()

# Each try may cost an API call.
TRIES = 6
FIRST_WAIT_IN_RETRY_DELAYS = 10
GIVE_UP_AFTER = 7 * 86400
HANDOVER_POLL = 1


class Caller(Protocol):
    channel: str

    @property
    def settings(self) -> LinkSettings: ...

    async def call(self, call: Call, *, attempts: int) -> Json: ...


class Cleanups:
    """A run is the life of one channel object. Each stored cleanup names its run, and another run finishes it.

    Runs overlap: on other nodes, and after a reload, while the last one is still finishing its turns. So each run
    notes that it is open, and on which node. Its cleanups are taken over only when it has closed or that node is gone.
    """

    def __init__(
        self, notes: Callable[[str], Notes], nodes: Nodes, scope: str, api_for: Callable[[str], Caller]
    ) -> None:
        """`api_for` gives the client of the account with that identity, or else the present one."""
        self._stored = notes(f"{scope}/cleanups")
        self._notes = BestEffortNotes(self._stored)
        self._open_runs = BestEffortNotes(notes(f"{scope}/runs"))
        self._nodes = nodes
        self._api_for = api_for
        self._retries = Tasks()
        self._run = uuid.uuid4().hex
        self._is_noted_as_open = False
        self._seen_alive: set[str] = set()
        self._done_unclaimed: set[str] = set()

    def resume(self) -> None:
        """From now on, it finishes what other runs leave behind."""
        self._retries.spawn(self._take_over_forever(), detached=True)

    async def record(self, key: str, api: Caller, calls: Sequence[Call]) -> bool:
        """False if the disk refused it, in which case the reaction or card should not be shown."""
        note = {"run": self._run, "client_id": api.settings.identity, "at": time.time(), "calls": calls}
        return await self._note_as_open() and await self._notes.put(key, note)

    async def forget(self, key: str) -> None:
        await self._notes.delete(key)

    async def run(self, key: str, api: Caller, calls: Sequence[Call]) -> None:
        """Makes the calls. After a temporary failure they are tried again in the background."""
        if await self._attempt(api, calls):
            await self.forget(key)
        else:
            self._retries.spawn(self._retry(key, api, calls), detached=True)

    async def close(self) -> None:
        await self._retries.close()
        await self._open_runs.delete(self._run)

    async def _note_as_open(self) -> bool:
        """This comes before any cleanup names the run, which would otherwise pass for a closed one."""
        if not self._is_noted_as_open and await self._open_runs.put(self._run, self._nodes.run):
            self._is_noted_as_open = True
        return self._is_noted_as_open

    async def _take_over_forever(self) -> None:
        await self._note_as_open()
        while True:
            departure, must_poll = self._nodes.next_departure(), True
            with suppress(StoreError):
                must_poll = await self._take_over_ended_runs()
            await (asyncio.sleep(HANDOVER_POLL) if must_poll else departure.wait())

    async def _take_over_ended_runs(self) -> bool:
        """Whether a run is left whose end no node's departure will announce, such as one on this node."""
        # In this order, so that the run of each cleanup is listed unless it has closed.
        cleanups, open_runs = await self._notes.all(), await self._open_runs.all()
        alive = {self._run}
        for run, node in open_runs.items():
            if await self._nodes.is_running(node):
                alive.add(run)
            else:
                await self._open_runs.delete(run)
        ended = {*self._seen_alive, *open_runs, *(note["run"] for note in cleanups.values() if note)} - alive
        self._seen_alive = alive
        # Read again, since a run may have stored more just before it ended.
        for key, note in (await self._notes.all() if ended else {}).items():
            if note and note["run"] in ended and await self._claim(key, note["run"]):
                api = self._api_for(note["client_id"])
                doable = api.settings.identity == note["client_id"] and time.time() < note["at"] + GIVE_UP_AFTER
                self._retries.spawn(self.run(key, api, [Call(*call) for call in note["calls"] if doable]))
        return any(open_runs[run] not in self._nodes.others for run in alive - {self._run})

    async def _claim(self, key: str, ended_run: str) -> bool:
        """False if another node was quicker."""

        def made_ours(note: Json | None) -> Json | None:
            return note | {"run": self._run} if note and note["run"] == ended_run else note

        try:
            note = await self._stored.change(key, made_ours)
        except StoreError:  # Then it is done all the same, but not at each later look.
            is_new = key not in self._done_unclaimed
            self._done_unclaimed.add(key)
            return is_new
        if note is None:
            await self.forget(key)  # `change` has stored the None.
        return note is not None and note["run"] == self._run

    async def _retry(self, key: str, api: Caller, calls: Sequence[Call]) -> None:
        backoff = Backoff(api.settings.retry_delay * FIRST_WAIT_IN_RETRY_DELAYS, math.inf, factor=4)
        for failures in range(1, TRIES + 1):
            await asyncio.sleep(backoff.after(failures))
            # A reload may have changed the secret meanwhile.
            if await self._attempt(self._api_for(api.settings.identity), calls):
                await self.forget(key)
                return

    async def _attempt(self, api: Caller, calls: Sequence[Call]) -> bool:
        """False if they should be tried again. Only the last call's failure matters; the others prepare for it."""
        for call in calls:
            try:
                await api.call(call, attempts=2)
            except ApiError as error:
                log.warning("cleanup.failed", channel=api.channel, error=str(error))
                if call is calls[-1] and error.fault not in (Fault.REFUSED, Fault.PERMISSION, Fault.ROBOT):
                    return False
        return True
