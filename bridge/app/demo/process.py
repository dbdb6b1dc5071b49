"""The real bridge as a child process, with its config and state in a scratch folder."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from bridge.app.setup.files import toml_lines
from bridge.model import Json

CHANNEL = "chat"

# -P keeps the current folder off the module path, where it could hide our packages.
_DINGBRIDGE = (sys.executable, "-P", "-m", "bridge")
_EXIT_TIMEOUT = 10
_CONFIG = """\
state_dir = "state"
language = "en"
shutdown_grace = 0

[http]
listen = "127.0.0.1:0"

[agents.main]
type = "acp"
workspace = "shared"
sandbox = {sandbox}
command = {command}
cwd = "workspace"

[channels.{channel}]
agent = "main"
{keys}

[channels.web]
type = "web"
agent = "main"
"""


class DemoError(Exception):
    """The demo cannot go on, for the reason given."""


def _event_in(line: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(event := json.loads(line), dict):
            return event
    return {"level": "error", "event": line.decode(errors="replace").rstrip()}


class BridgeProcess:
    def __init__(self, folder: Path, channel_keys: Json, agent: Sequence[str], *, sandbox: bool) -> None:
        (folder / "workspace").mkdir()
        self._config = folder / "config.toml"
        keys = "\n".join(toml_lines(channel_keys))
        command = json.dumps(agent, ensure_ascii=False)
        text = _CONFIG.format(command=command, sandbox=json.dumps(sandbox), channel=CHANNEL, keys=keys)
        self._config.write_text(text, encoding="utf-8")

    async def run(self, on_event: Callable[[Json], None]) -> None:
        """Hands over each log event until cancelled. A line that is not JSON comes as an error event."""
        async with self._spawned("run") as (process, output):
            async for line in output:
                on_event(_event_in(line))
            raise DemoError(f"the bridge exited with code {await process.wait()}")

    async def ask(self, *words: str) -> str:
        """Runs another command against it, and returns what that prints."""
        async with self._spawned(*words) as (process, output):
            printed = (await output.read()).decode(errors="replace").strip()
            if await process.wait():
                raise DemoError(f"`dingbridge {words[0]}` failed: {printed}")
        return printed

    @asynccontextmanager
    async def _spawned(self, *words: str) -> AsyncIterator[tuple[asyncio.subprocess.Process, asyncio.StreamReader]]:
        process = await asyncio.create_subprocess_exec(
            *(*_DINGBRIDGE, *words, "--config", str(self._config)),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            limit=1 << 20,
            start_new_session=True,  # Ctrl-C on top of our SIGTERM would be a second signal, and cut its exit short.
        )
        assert process.stdout
        try:
            yield process, process.stdout
        finally:
            for end in (process.terminate, process.kill):
                with suppress(ProcessLookupError, TimeoutError):
                    end()
                    async with asyncio.timeout(_EXIT_TIMEOUT):
                        await process.communicate()
