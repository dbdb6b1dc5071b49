"""Calls that undo what is on show, such as a reaction or an open card. They are owed even after a crash."""

import asyncio
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import ClassVar

import structlog

from adapters.dingtalk.api.client import Api, Call
from adapters.dingtalk.api.errors import DingTalkError, Fault
from bridge.channel.host import Host
from bridge.model import Json
from bridge.store.database import StoreError
from bridge.tasks import Tasks

log = structlog.get_logger()

# Each try may cost an API call.
TRIES = 6
FIRST_WAIT_IN_RETRY_DELAYS = 10
GIVE_UP_AFTER = 7 * 86400


class Cleanups:
    """Each note names the run of the channel that owes it. A reload can start a run while the last is finishing."""

    _open: ClassVar[dict[str, "Cleanups"]] = {}

    def __init__(self, channel: str, host: Host, api_for: Callable[[Json], Api]) -> None:
        self._channel = channel
        self._notes = host.notes(f"dingtalk/{channel}/cleanups")
        self._api_for = api_for
        self._retries = Tasks()
        self._run = uuid.uuid4().hex
        self._closed = asyncio.Event()
        self._open[self._run] = self

    async def resume(self) -> None:
        """Starts on what earlier runs leave behind."""
        runs = {run for run, other in self._open.items() if other._channel == self._channel}
        runs.update(note["run"] for note in (await self._notes.all()).values())
        for run in runs - {self._run}:
            self._retries.spawn(self._take_over(run), detached=True)

    async def owe(self, key: str, api: Api, calls: Sequence[Call]) -> bool:
        """False if the disk refused it, in which case nothing should be put on show."""
        note = {"run": self._run, "client_id": api.settings.client_id, "at": time.time(), "calls": calls}
        try:
            await self._notes.put(key, note)
        except StoreError:
            return False
        return True

    async def forget(self, key: str) -> None:
        with suppress(StoreError):
            await self._notes.delete(key)

    async def settle(self, key: str, api: Api, calls: Sequence[Call]) -> None:
        """Makes the calls. What fails for a passing reason is tried again in the background."""
        if remaining := await self._attempt(api, calls):
            self._retries.spawn(self._persist(key, api, remaining), detached=True)
        else:
            await self.forget(key)

    async def close(self) -> None:
        await self._retries.close()
        self._open.pop(self._run, None)
        self._closed.set()

    async def _take_over(self, run: str) -> None:
        if finishing := self._open.get(run):
            await finishing._closed.wait()
        for key, note in (await self._notes.all()).items():
            if note["run"] == run:
                api = self._api_for(note)
                doable = api.settings.client_id == note["client_id"] and time.time() < note["at"] + GIVE_UP_AFTER
                self._retries.spawn(self.settle(key, api, [Call(*call) for call in note["calls"] if doable]))

    async def _persist(self, key: str, api: Api, calls: Sequence[Call]) -> None:
        for tries in range(TRIES):
            await asyncio.sleep(api.settings.retry_delay * FIRST_WAIT_IN_RETRY_DELAYS * 4**tries)
            # A reload may have changed the secret meanwhile.
            current = self._api_for({"client_id": api.settings.client_id})
            if not (calls := await self._attempt(current, calls)):
                await self.forget(key)
                return

    async def _attempt(self, api: Api, calls: Sequence[Call]) -> list[Call]:
        """Returns the calls to try again. The last call is the one that counts; the others lead up to it."""
        for call in calls:
            try:
                await api.call(call, attempts=2)
            except DingTalkError as error:
                log.warning("cleanup.failed", channel=api.channel, error=str(error))
                if call is calls[-1] and error.fault not in (Fault.REFUSED, Fault.PERMISSION, Fault.ROBOT):
                    return list(calls)
        return []
