"""The life of `dingbridge run`: wiring, signals, and the order of starting and stopping."""

import asyncio
import fcntl
import gc
import os
import secrets
import signal
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import structlog
import uvloop

from bridge.app import upkeep
from bridge.app.admin import AdminServer
from bridge.app.alert_webhook import post_alert
from bridge.app.asking import Asker
from bridge.app.config import Config
from bridge.app.config_file import ConfigError
from bridge.app.health import HealthWatch
from bridge.app.hooks import Hooks
from bridge.app.http import HttpServer
from bridge.app.live_config import LiveConfig
from bridge.app.logs import LevelFilter, configure_logging, log_loop_error
from bridge.app.metrics import Metrics
from bridge.app.plugins import plugins
from bridge.app.reloading import Reloader, ReloadReport
from bridge.app.sending import ScriptSender
from bridge.app.status import Status
from bridge.app.workspace_options import refuse_unusable_workspaces
from bridge.channel.console import Console, ConsoleHost
from bridge.channel.core import Core
from bridge.channel.core_host import CoreHost
from bridge.channel.registries import Channels, RunningAgent
from bridge.channel.signing import Signer
from bridge.model import StoreError
from bridge.store.store import Store
from bridge.tasks import TASK_FAILED, Tasks

log = structlog.get_logger()

_LAST_SENDS = 5
# After each system call, the loop waits this long for a busy thread to hand back the GIL.
_LONGEST_WAIT_FOR_THREADS = 0.001


def run(config: Config) -> None:
    """Raises `StoreError` if the state cannot be used."""
    _claim(config.general.state_dir)
    _keep_buffers_in_the_heap()
    sys.setswitchinterval(_LONGEST_WAIT_FOR_THREADS)
    uvloop.run(_serve(config))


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


async def _signer(store: Store) -> Signer:
    notes = store.notes("bridge")
    if not (key := (await notes.all()).get("signing_key")):
        await notes.put("signing_key", key := secrets.token_hex(32))
    return Signer(bytes.fromhex(key))


async def _serve(config: Config) -> None:
    loop, live = asyncio.get_running_loop(), LiveConfig(config)
    stopping = _stop_on_signals(loop)
    metrics, level = Metrics(), LevelFilter(config.general.log_level)
    configure_logging(level, metrics.observe)

    await refuse_unusable_workspaces(config)  # Before the state is upgraded, so that going back stays possible.
    async with AsyncExitStack() as running:
        store = Store(config.general.state_dir)
        running.push_async_callback(store.database.close)
        signer, settings, channels, background = await _signer(store), live.snapshot, Channels(), Tasks()
        agents: dict[str, RunningAgent] = {}

        def post_to_webhook(key: str, text: str) -> None:
            if url := live.general.alert_webhook:
                background.spawn(post_alert(url.get_secret_value(), key, text))

        core = Core(store, channels, agents, settings, signer, lambda: console, post_to_webhook)
        status = Status(store, channels, agents, core)
        host: ConsoleHost = CoreHost(core, store, channels, settings, signer, status.report)
        console: Console | None = next((point.load()(host) for point in plugins("console").values()), None)
        reloader = Reloader(config.file.path, live, channels, agents, core, host, level)
        sender = ScriptSender(store.outbox, store.conversations, core.access, channels, core.delivery, settings)
        asker = Asker(core.triggers, store, channels, core.watchers, settings)
        hooks = Hooks(core.triggers, store.triggers, core.alerts, lambda: live.general.hooks, settings)
        reload = partial(_reload, reloader, core)
        admin = AdminServer(
            core.access, core.admission, core.drop_revoked, reload, status, sender, asker, console, settings
        )
        http = HttpServer(store.inbox, signer, status, metrics, sender, hooks, console, lambda: live.general.http)
        for close in (admin.close, reloader.close, core.close, http.close, background.close):
            running.push_async_callback(close)
        loop.set_exception_handler(partial(_on_loop_error, status))
        loop.add_signal_handler(signal.SIGHUP, lambda: background.spawn(_reload_on_signal(reloader, core)))

        await core.load()
        await admin.start()
        await http.start()
        await reloader.start(config)
        await core.after_configuring()
        scheduling = background.spawn(core.scheduler.run())
        background.spawn(upkeep.sample_loop_lag(metrics))
        background.spawn(HealthWatch(store, channels, agents, status, core.alerts, settings).run())
        background.spawn(upkeep.sweep_forever(store, core.deletion, core.access, lambda: live.general))
        gc.freeze()  # What start-up made lives for good; a full collection over it would stall the loop.
        gc.enable()
        log.info("bridge.ready", http_url=status.http_url, channels=list(channels), pid=os.getpid())
        for name, count in (await status.stranded()).items():
            log.warning("channel.missing", channel=name, unfinished=count, fix="enable a channel of this name")

        await stopping.wait()
        status.is_stopping = True
        scheduling.cancel()
        await _wind_down(core, reloader, live.general.shutdown_grace)
    log.info("bridge.stopped")


def _stop_on_signals(loop: asyncio.AbstractEventLoop) -> asyncio.Event:
    stopping = asyncio.Event()

    def stop() -> None:
        if stopping.is_set():
            log.warning("bridge.aborted")
            os._exit(1)  # Safe at any moment, as kill -9 is.
        stopping.set()

    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGINT, stop)
    return stopping


async def _wind_down(core: Core, reloader: Reloader, grace: float) -> None:
    """The platform keeps no messages for us, so they are taken until everything slow has been done."""
    log.info("bridge.stopping", grace=grace)
    core.lanes.start_no_more()
    reloader.refuse_reloads()
    with suppress(TimeoutError):
        await asyncio.wait_for(core.lanes.until_idle(), grace)
    await core.lanes.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(core.flush(), _LAST_SENDS)
    await reloader.close_agents()
    await reloader.stop_intake()


def _on_loop_error(status: Status, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if context["message"] == TASK_FAILED:
        log.error("task.failed", exc_info=context["exception"])
        status.dead_task = type(context["exception"]).__name__
    else:
        log_loop_error(loop, context)


async def _reload(reloader: Reloader, core: Core, only: str | None) -> ReloadReport:
    report = await reloader.reload(only)
    await core.after_configuring()
    return report


async def _reload_on_signal(reloader: Reloader, core: Core) -> None:
    with suppress(ConfigError):  # It is in the log.
        await _reload(reloader, core, None)
