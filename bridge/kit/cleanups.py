"""Calls that remove a reaction or close a card. They are stored beforehand, so that a crash does not lose them."""

import asyncio
import math
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Protocol

import structlog

from bridge.kit.backoff import Backoff
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError, Fault
from bridge.kit.notes import BestEffortNotes, Notes
from bridge.kit.settings import LinkSettings
from bridge.model import Json
from bridge.tasks import Tasks

log = structlog.get_logger()

# Each try may cost an API call.
TRIES = 6
FIRST_WAIT_IN_RETRY_DELAYS = 10
GIVE_UP_AFTER = 7 * 86400
HANDOVER_POLL = 1
# A process id would not do: in a container it is the same after a restart.
THIS_PROCESS = uuid.uuid4().hex


class Caller(Protocol):
    channel: str

    @property
    def settings(self) -> LinkSettings: ...

    async def call(self, call: Call, *, attempts: int) -> Json: ...


class Cleanups:
    """A run is the life of one channel object. Each stored cleanup names its run, and a later run finishes it.

    A reload can start a run while the last one is still finishing its turns. So each run notes that it is open, and
    its cleanups are taken over only when it has closed or its process is gone.
    """

    def __init__(self, notes: Callable[[str], Notes], scope: str, api_for: Callable[[str], Caller]) -> None:
        """`api_for` gives the client of the account with that identity, or else the present one."""
        self._notes = BestEffortNotes(notes(f"{scope}/cleanups"))
        self._open_runs = BestEffortNotes(notes(f"{scope}/runs"))
        self._api_for = api_for
        self._retries = Tasks()
        self._run = uuid.uuid4().hex

    async def resume(self) -> None:
        """Starts on what earlier runs leave behind."""
        earlier = {*await self._open_runs.all(), *(note["run"] for note in (await self._notes.all()).values())}
        self._retries.spawn(self._open_runs.put(self._run, THIS_PROCESS), detached=True)
        for run in earlier:
            self._retries.spawn(self._take_over(run), detached=True)

    async def record(self, key: str, api: Caller, calls: Sequence[Call]) -> bool:
        """False if the disk refused it, in which case the reaction or card should not be shown."""
        note = {"run": self._run, "client_id": api.settings.identity, "at": time.time(), "calls": calls}
        return await self._notes.put(key, note)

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

    async def _take_over(self, run: str) -> None:
        while (await self._open_runs.all()).get(run) == THIS_PROCESS:
            await asyncio.sleep(HANDOVER_POLL)
        await self._open_runs.delete(run)
        for key, note in (await self._notes.all()).items():
            if note["run"] == run:
                api = self._api_for(note["client_id"])
                doable = api.settings.identity == note["client_id"] and time.time() < note["at"] + GIVE_UP_AFTER
                self._retries.spawn(self.run(key, api, [Call(*call) for call in note["calls"] if doable]))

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
