"""The life of `dingbridge run`: the process, its signals, and joining the other nodes again after a loss."""

import asyncio
import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import structlog
import uvloop

from bridge.app.admin_server import AdminServer
from bridge.app.config import Config, load_config
from bridge.app.config_file import ConfigError
from bridge.app.live_config import LiveConfig
from bridge.app.logs import LevelFilter, configure_logging
from bridge.app.metrics import Metrics
from bridge.app.service import Process, serve
from bridge.app.workspace_options import refuse_unusable_workspaces
from bridge.kit.backoff import Backoff
from bridge.model import Json, StoreError
from bridge.store.connection import Unwritable
from bridge.tasks import at_most

log = structlog.get_logger()

# After each system call, the loop waits this long for a busy thread to hand back the GIL.
_LONGEST_WAIT_FOR_THREADS = 0.001
_JOINING_PAUSES = Backoff(0.5, 2, jitter=0.25)


def run(config: Config) -> None:
    """Raises `StoreError` if the state cannot be used."""
    _claim(config.general.state_dir)
    _keep_buffers_in_the_heap()
    sys.setswitchinterval(_LONGEST_WAIT_FOR_THREADS)
    uvloop.run(_run(config))


def _keep_buffers_in_the_heap() -> None:
    """Once glibc has freed a block of some size, it reuses the memory of smaller ones without new page faults."""
    bytes(2 << 20)


def _claim(state_dir: Path) -> None:
    """The lock is on the folder itself, and goes with the process however that ends."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(state_dir, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        state_dir.chmod(0o700)
    except BlockingIOError:
        raise StoreError(f"another dingbridge is already running on {state_dir}") from None
    except OSError as error:
        raise StoreError(f"state_dir: cannot use {state_dir}: {error.strerror}") from None


async def _run(config: Config) -> None:
    process = Process(LiveConfig(config), Metrics(), LevelFilter(config.general.log_level), _stop_on_signals())
    configure_logging(process.log_level, process.metrics.observe)
    await refuse_unusable_workspaces(config)  # Before the state is upgraded, so that going back stays possible.
    await (_run_as_node(config, process) if config.general.database else serve(config, process, None))
    log.info("bridge.stopped")


async def _run_as_node(config: Config, process: Process) -> None:
    """A node that loses its lease drops all that it holds, as a crash would, and starts afresh."""
    from bridge.app.backups.layout import Storage
    from bridge.app.backups.on_postgres import refuse_mismatched_database
    from bridge.cluster.joining import join
    from bridge.cluster.shared_folder import remove_mark
    from bridge.store.postgres.engine import PostgresEngine
    from bridge.store.postgres.lease import Lease

    general = config.general

    async def joined(earlier_run: str) -> PostgresEngine:
        assert general.database
        url, lease = general.database.get_secret_value(), Lease(general.node_name, general.node_timeout)
        await asyncio.to_thread(refuse_mismatched_database, url, Storage(general.state_dir, general.files_dir, url))
        return await asyncio.to_thread(join, url, lease, general.files_dir, earlier_run)

    async def joined_again(lost: Lease) -> PostgresEngine | None:
        cause, failures = lost.cause, 0

        async def refuse(_command: str, _arguments: bytes) -> Json:
            return {
                "error": f"node {general.node_name} has lost the database, and keeps trying: {cause}",
                "exit_code": 1,
            }

        await (admin := AdminServer(general.state_dir, refuse)).start()
        try:
            while True:
                async with at_most(_JOINING_PAUSES.after(failures := failures + 1)):
                    await process.stopping.wait()
                    return None
                try:
                    return await joined(lost.run)
                except StoreError as error:
                    if str(error) != cause:
                        log.error("node.cannot_join", detail=(cause := str(error)))
        finally:
            await admin.close()

    engine: PostgresEngine | None = await joined("")
    while engine:
        log.info("node.joined", name=general.node_name)
        with suppress(Unwritable):  # The lease ran out as it was starting.
            await serve(config, process, engine)
        if process.stopping.is_set():
            remove_mark(general.files_dir, engine.lease.run)
            return
        lost, engine = engine.lease, await joined_again(engine.lease)
        remove_mark(general.files_dir, lost.run)
        config = await _latest(process.config.last_valid)


async def _latest(last_valid: Config) -> Config:
    """A node that was out has missed any reload that came meanwhile."""
    try:
        await refuse_unusable_workspaces(config := await asyncio.to_thread(load_config, last_valid.file.path))
    except ConfigError as error:
        log.error("reload.refused", error=str(error))
        return last_valid
    return config


def _stop_on_signals() -> asyncio.Event:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop() -> None:
        if stopping.is_set():
            log.warning("bridge.aborted")
            os._exit(1)  # Safe at any moment, as kill -9 is.
        stopping.set()

    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGINT, stop)
    return stopping
