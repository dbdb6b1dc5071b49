"""Wires a bridge, starts it, and stops it in order."""

import asyncio
import gc
import os
import secrets
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import structlog

from bridge.app import upkeep
from bridge.app.admin import AdminCommands
from bridge.app.admin_server import AdminServer
from bridge.app.alert_webhook import post_alert
from bridge.app.asking import Asker
from bridge.app.config import Config
from bridge.app.config_file import ConfigError
from bridge.app.health import HealthWatch
from bridge.app.hooks import Hooks
from bridge.app.http import HttpServer
from bridge.app.live_config import LiveConfig
from bridge.app.logs import LevelFilter, log_loop_error
from bridge.app.metrics import Metrics
from bridge.app.plugins import plugins
from bridge.app.reloading import Reloader
from bridge.app.reloading_nodes import NodesReloader
from bridge.app.sending import ScriptSender
from bridge.app.status import Status
from bridge.channel.console import Console, ConsoleHost
from bridge.channel.core import Core
from bridge.channel.core_host import CoreHost
from bridge.channel.registries import Channels, RunningAgent
from bridge.channel.signing import Signer
from bridge.cluster.sharing import Sharing
from bridge.model import StoreError
from bridge.store.store import Store
from bridge.tasks import TASK_FAILED, Tasks, at_most

if TYPE_CHECKING:
    from bridge.store.postgres.engine import PostgresEngine

log = structlog.get_logger()

_LAST_SENDS = 5


@dataclass(frozen=True, slots=True)
class Process:
    """What lasts while a node loses the database and joins again."""

    config: LiveConfig
    metrics: Metrics
    log_level: LevelFilter
    stopping: asyncio.Event


async def serve(config: Config, process: Process, engine: "PostgresEngine | None") -> None:
    """Returns once it has been told to stop, or has lost its lease. With no `engine`, the state is in SQLite."""
    loop, live = asyncio.get_running_loop(), process.config
    async with AsyncExitStack() as running:
        store = Store(live.general.files_dir, engine)
        running.push_async_callback(store.database.close)
        signer, settings, channels, background = await _signer(store), live.snapshot, Channels(), Tasks()
        agents: dict[str, RunningAgent] = {}

        def post_to_webhook(key: str, text: str) -> None:
            if url := live.general.alert_webhook:
                background.spawn(post_alert(url.get_secret_value(), key, text))

        make_core = partial(Core, store, channels, agents, settings, signer, lambda: console, post_to_webhook)
        if engine:
            from bridge.cluster.member import Member

            sharing: Sharing = Member(make_core, store, engine, channels)
        else:
            sharing = Sharing(make_core())
        running.push_async_callback(sharing.leave)
        core = sharing.core
        status = Status(store, channels, agents, core, sharing)
        host: ConsoleHost = CoreHost(core, store, channels, settings, signer, status.report)
        console: Console | None = next((point.load()(host) for point in plugins("console").values()), None)
        reloader = Reloader(config.file.path, live, channels, agents, core, host, process.log_level, sharing)
        reload = NodesReloader(reloader, core).reload
        sender = ScriptSender(store.conversations, core.access, channels, core.delivery, settings)
        asker = Asker(core.triggers, store, channels, core.watchers, settings)
        hooks = Hooks(core.triggers, store.triggers, core.alerts, lambda: live.general.hooks, settings)
        commands = AdminCommands(
            core.access, core.admission, core.drop_revoked, reload, status, sender, asker, console, settings
        )
        admin = AdminServer(live.general.state_dir, commands.reply)
        http = HttpServer(
            store.inbox, signer, status, process.metrics, sender, hooks, console, lambda: live.general.http
        )
        for close in (admin.close, reloader.close, core.close, sharing.close, http.close, background.close):
            running.push_async_callback(close)

        async def reload_on_signal() -> None:
            with suppress(ConfigError):  # It is in the log.
                await reload(None)

        loop.set_exception_handler(partial(_on_loop_error, status, store))
        loop.add_signal_handler(signal.SIGHUP, lambda: background.spawn(reload_on_signal()))
        running.callback(reloader.refuse_reloads)

        async def run() -> None:
            await core.load()
            await admin.start()
            await http.start()
            await reloader.start(config)
            await core.after_configuring()
            sweep = partial(upkeep.sweep_forever, store, core.deletion, core.access, lambda: live.general)
            await sharing.start([core.scheduler.run, sweep], status.problems)
            background.spawn(upkeep.sample_loop_lag(process.metrics))
            background.spawn(HealthWatch(store, channels, agents, status, core.alerts, settings).run())
            gc.freeze()  # What start-up made lives for good; a full collection over it would stall the loop.
            gc.enable()
            log.info("bridge.ready", http_url=status.http_url, channels=list(channels), pid=os.getpid())
            for name, count in (await status.stranded()).items():
                log.warning("channel.missing", channel=name, unfinished=count, fix="enable a channel of this name")

            await process.stopping.wait()
            status.is_stopping = True
            await _wind_down(core, sharing, reloader, live.general.shutdown_grace)

        life, loss = asyncio.create_task(run()), asyncio.create_task(sharing.until_lost())
        await asyncio.wait([life, loss], return_when=asyncio.FIRST_COMPLETED)
        if not store.database.has_lost_lease:
            loss.cancel()
            life.result()
            return
        life.cancel()
        log.error("node.lost", detail=await loss)
        status.is_stopping = True
        await asyncio.gather(life, _stop_at_once(core, sharing, reloader), return_exceptions=True)
        gc.unfreeze()


async def _signer(store: Store) -> Signer:
    notes = store.notes("bridge")
    key = await notes.get("signing_key") or await notes.change("signing_key", lambda key: key or secrets.token_hex(32))
    return Signer(bytes.fromhex(key))


async def _wind_down(core: Core, sharing: Sharing, reloader: Reloader, grace: float) -> None:
    """The platform keeps no messages for us, so the last node takes them until everything slow has been done."""
    log.info("bridge.stopping", grace=grace)
    core.lanes.start_no_more()
    reloader.refuse_reloads()
    await sharing.begin_leaving()
    async with at_most(grace):
        await core.lanes.until_idle()
    await core.lanes.close()
    await _send_the_last(core)
    await reloader.close_agents()
    await reloader.stop_intake()


async def _stop_at_once(core: Core, sharing: Sharing, reloader: Reloader) -> None:
    """Another node is about to carry on in the same workspaces."""
    reloader.refuse_reloads()
    await asyncio.gather(
        sharing.close(), core.lanes.close(), reloader.close_agents(at_once=True), reloader.stop_intake()
    )
    await _send_the_last(core)


async def _send_the_last(core: Core) -> None:
    async with at_most(_LAST_SENDS):
        await core.flush()


def _on_loop_error(status: Status, store: Store, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if isinstance(context.get("exception"), StoreError) and store.database.has_lost_lease:
        return  # `node.lost` says it once.
    if context["message"] == TASK_FAILED:
        log.error("task.failed", exc_info=context["exception"])
        status.dead_task = type(context["exception"]).__name__
    else:
        log_loop_error(loop, context)
