"""Runs a program to its end."""

import asyncio
import os
import signal
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO

from bridge.agents.protocol import Launch
from bridge.tasks import at_most
from bridge.workspaces.errors import Reason, WorkspaceError

_LARGEST_OUTPUT = 64 << 20
_TAIL = 2000


@dataclass(frozen=True, slots=True)
class Finished:
    """`code` is None if the program ran out of time. `errors` is the end of its standard error."""

    code: int | None
    output: bytes
    errors: str


async def run(
    launch: Launch, *, timeout: float, feed: bytes | IO[bytes] = b"", into: IO[bytes] | None = None
) -> Finished:
    """The output goes `into` that file if one is given. The process group is killed however the call ends."""
    with ExitStack() as stack:
        # Files, unlike pipes, cannot be kept open by a child that stays behind, or fill the bridge's memory.
        stdin, stdout, stderr = await asyncio.to_thread(_streams, stack, feed)
        try:
            process = await asyncio.create_subprocess_exec(
                *launch.command,
                stdin=stdin,
                stdout=into or stdout,
                stderr=stderr,
                cwd=launch.cwd,
                env=dict(launch.environment),
                start_new_session=True,
            )
        except OSError as error:
            raise WorkspaceError(Reason.NO_PROGRAM, f"{launch.command[0]}: {error.strerror}") from error
        code = None
        try:
            async with at_most(timeout):
                code = await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return await asyncio.to_thread(_finished, code, stdout, stderr)


def _streams(stack: ExitStack, feed: bytes | IO[bytes]) -> tuple[IO[bytes], IO[bytes], IO[bytes]]:
    stdin: IO[bytes]
    stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))  # noqa: SIM115
    if isinstance(feed, bytes):
        stdin.write(feed)
        stdin.flush()
    else:
        stdin = feed
    os.lseek(stdin.fileno(), 0, os.SEEK_SET)
    return stdin, stdout, stderr


def _finished(code: int | None, stdout: IO[bytes], stderr: IO[bytes]) -> Finished:
    if stdout.seek(0, os.SEEK_END) > _LARGEST_OUTPUT:
        raise WorkspaceError(Reason.TOO_LARGE)
    stdout.seek(0)
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _TAIL))
    return Finished(code, stdout.read(_LARGEST_OUTPUT), stderr.read(_TAIL).decode(errors="replace").strip())
