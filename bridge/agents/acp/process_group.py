"""Runs a program in a process group that cannot outlive us."""

import asyncio
import os
import shutil
import signal
import socket
from asyncio.subprocess import DEVNULL, Process
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from bridge.agents.events import AgentError
from bridge.tasks import at_most

_SIGNAL_GRACE = 1
# Room for several pieces of a picture, so that we encode while the agent reads. The system may grant less.
_SEND_BUFFER = 1 << 20
# Only we hold the other end of the watcher's input, so it ends when we do, however we die.
_WATCHER = 'read group || exit; read _; kill -s TERM -- "-$group" && sleep 1 && kill -s KILL -- "-$group"'


class ProcessGroup:
    """`stdin`, `stdout` and `stderr` are our ends of its streams: non-blocking sockets."""

    stdin: socket.socket
    stdout: socket.socket
    stderr: socket.socket

    def __init__(self) -> None:
        self._sockets = ExitStack()
        self._watcher: Process | None = None
        self._leader: Process | None = None

    async def start(self, command: Sequence[str], cwd: Path, environment: Mapping[str, str]) -> int:
        """Returns the process id. Call `stop` and `close` even if this fails."""
        program = _locate(command[0], cwd, environment)
        try:
            with ExitStack() as theirs:
                lifeline, watched = self._pair(theirs)
                self._watcher = await asyncio.create_subprocess_exec(
                    *("/bin/sh", "-c", _WATCHER),
                    stdin=watched,
                    stdout=DEVNULL,
                    stderr=DEVNULL,
                    env={"PATH": os.defpath},
                    start_new_session=True,
                )
                self.stdin, stdin = self._pair(theirs)
                self.stdout, stdout = self._pair(theirs)
                self.stderr, stderr = self._pair(theirs)
                self.stdin.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
                self._leader = await asyncio.create_subprocess_exec(
                    *(program, *command[1:]),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=cwd,
                    env=dict(environment),
                    start_new_session=True,
                )
                lifeline.send(b"%d\n" % self._leader.pid)
        except (OSError, ValueError) as error:
            raise AgentError("unavailable", f"cannot run {program}: {error}") from error
        return self._leader.pid

    def _pair(self, theirs: ExitStack) -> tuple[socket.socket, int]:
        near, far = socket.socketpair()
        near.setblocking(False)
        return self._sockets.enter_context(near), theirs.enter_context(far).fileno()

    @property
    def exit_code(self) -> int | None:
        return self._leader.returncode if self._leader else None

    async def wait(self, timeout: float | None = None) -> None:
        if self._leader:
            async with at_most(timeout):
                await self._leader.wait()

    async def stop(self, grace: float) -> None:
        """Ends its input, gives it `grace` seconds to leave, and then signals whatever is left of the group."""
        if self._leader:
            with suppress(OSError):
                self.stdin.shutdown(socket.SHUT_WR)
            await self.wait(grace)
            for ending in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._leader.pid, ending)
                await self.wait(_SIGNAL_GRACE)
        if self._watcher:
            with suppress(ProcessLookupError):
                self._watcher.kill()
            await self._watcher.wait()

    def close(self) -> None:
        self._sockets.close()


def _locate(name: str, cwd: Path, environment: Mapping[str, str]) -> str:
    if not cwd.is_dir():
        raise AgentError("unavailable", f"its cwd is not a folder: {cwd}")
    if "/" in name:
        program, where = shutil.which(cwd / name), f"no program at {cwd / name}"
    else:
        program, where = shutil.which(name, path=environment.get("PATH", os.defpath)), "not on the agent's PATH"
    if program is None:
        raise AgentError("unavailable", f"command not found: {name} ({where})")
    return str(Path(program).absolute())
