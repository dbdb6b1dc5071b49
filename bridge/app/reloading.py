"""Starting, changing and stopping channels and agents, so that they match the config."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import structlog

from bridge.app.agents import AgentFactory
from bridge.app.config import Config, General, load_config
from bridge.app.config_file import ConfigError
from bridge.app.live_config import NEED_A_RESTART, LiveConfig
from bridge.app.logs import LevelFilter
from bridge.app.plugins import plugins
from bridge.app.workspace_options import refuse_unusable_workspaces
from bridge.channel.base import ReconfigureError
from bridge.channel.core import Core
from bridge.channel.host import Host
from bridge.channel.registries import Channel, Channels, RunningAgent
from bridge.cluster.sharing import Sharing
from bridge.settings import ChannelSettings, Settings
from bridge.tasks import Tasks
from bridge.workspaces.errors import WorkspaceError

log = structlog.get_logger()

# The core reads these on each turn, so the back end need not be replaced.
_READ_BY_THE_CORE = {"images", "file_access", "max_turns", "turn_timeout", "allow_commands"}
_LAST_DELIVERIES = 60
_POLL = 0.2


@dataclass
class ReloadReport:
    """Keys only: a value may be a secret."""

    changes: list[str] = field(default_factory=list)
    need_restart: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def changed_keys(old: Settings, new: Settings) -> list[str]:
    keys = []
    for key, value in new:
        before = getattr(old, key, None)
        if isinstance(value, Settings) and isinstance(before, Settings):
            keys += [f"{key}.{inner}" for inner in changed_keys(before, value)]
        elif value != before:
            keys.append(key)
    return keys


async def _read_project(agent: RunningAgent) -> None:
    """So that the first message need not wait for it, and the operator hears of a fault before anyone else does."""
    try:
        if agent.workspaces:
            await agent.workspaces.read_project()
    except WorkspaceError as error:
        log.warning("workspace.project_unusable", agent=agent.name, reason=error.reason.value)


class Reloader:
    def __init__(
        self,
        path: Path,
        live: LiveConfig,
        channels: Channels,
        agents: dict[str, RunningAgent],
        core: Core,
        host: Host,
        log_level: LevelFilter,
        sharing: Sharing,
    ) -> None:
        self._sharing = sharing
        self._path = path
        self._live = live
        self._channels = channels
        self._agents = agents
        self._core = core
        self._host = host
        self._factory = AgentFactory(nodes=core.nodes)
        self._log_level = log_level
        self._leaving: list[RunningAgent | Channel] = []
        self._tasks = Tasks()
        self._one_at_a_time = asyncio.Lock()
        self._is_stopping = False

    async def start(self, config: Config) -> None:
        """Raises `ConfigError` if this machine cannot make the workspaces that the config asks for."""
        async with self._one_at_a_time:
            await self._apply(config, None)

    async def reload(self, only: str | None) -> ReloadReport:
        """Raises `ConfigError`, with nothing changed, unless the whole file is valid."""
        async with self._one_at_a_time:
            try:
                if self._is_stopping:
                    raise ConfigError("the bridge is stopping")
                config = await asyncio.to_thread(load_config, self._path)
                if only is not None and only not in {*config.channels, *self._channels.enabled}:
                    raise ConfigError(f"there is no channel {only!r}; there are: {', '.join(config.channels)}")
                await refuse_unusable_workspaces(config)
            except ConfigError as error:
                log.error("reload.refused", error=str(error))
                raise
            result = await self._apply(config, only)
            log.info(
                "reload.applied", changes=result.changes, need_restart=result.need_restart, failures=result.failures
            )
            return result

    def refuse_reloads(self) -> None:
        self._is_stopping = True

    async def close_agents(self, *, at_once: bool = False) -> None:
        await self._tasks.close()
        agents = [each for each in (*self._leaving, *self._agents.values()) if isinstance(each, RunningAgent)]
        await asyncio.gather(*(agent.bridge.close(at_once=at_once) for agent in agents))

    async def stop_intake(self) -> None:
        await asyncio.gather(*(channel.stop_intake() for channel in self._channels.values()))

    async def close(self) -> None:
        await self.close_agents()
        channels = {each for each in (*self._leaving, *self._channels.values()) if not isinstance(each, RunningAgent)}
        await asyncio.gather(*(channel.close() for channel in channels))

    async def _apply(self, config: Config, only: str | None) -> ReloadReport:
        result = ReloadReport()
        self._live.note_valid(config)
        if only is None:
            self._apply_general(config.general, result)
        else:
            channel = config.channels.get(only)
            needed = channel.all_agents - set(self._agents) if channel else set()
            config = replace(config, agents={name: config.agents[name] for name in needed})
        for name in config.agents:
            self._apply_agent(name, config, result)
        added = []
        for name in [only] if only is not None else sorted({*self._channels.enabled, *config.channels}):
            was_known = name in self._channels
            if channel_object := await self._apply_channel(name, config.channels.get(name), result):
                added.append((channel_object, was_known))
        self._core.lanes.drop_revoked()
        if added:
            unrecovered = [channel.name for channel, was_known in added if not was_known]
            await self._sharing.open_channels([channel for channel, _ in added], unrecovered)
        if only is None:
            # A channel whose new settings failed still needs its old agent.
            in_use = {name for channel in self._channels.enabled.values() for name in channel.settings.all_agents}
            for name in set(self._agents) - set(config.agents) - in_use:
                result.changes.append(f"agents.{name}: removed")
                self._retire(self._agents.pop(name))
        return result

    def _apply_general(self, new: General, result: ReloadReport) -> None:
        for key in changed_keys(self._live.general, new):
            if key in NEED_A_RESTART:
                result.need_restart.append(key)
            else:
                result.changes.append(f"{key}: changed")
        self._live.replace_general(new)
        self._log_level.level = new.log_level

    def _apply_agent(self, name: str, config: Config, result: ReloadReport) -> None:
        old, settings = self._agents.get(name), config.agents[name]
        keys = changed_keys(old.settings, settings) if old else []
        if old and set(keys) <= _READ_BY_THE_CORE:
            old.apply(settings)
            result.changes += [f"agents.{name}.{key}: changed" for key in keys]
            return
        config = replace(config, general=self._live.general)  # New folders wait for a restart.
        agent = self._agents[name] = self._factory.make(config, name, self._live.secret_variables)
        agent.bridge.start(partial(self._core.unprompted.take, agent))
        self._tasks.spawn(_read_project(agent), detached=True)
        if old:
            result.changes += [f"agents.{name}.{key}: changed; new turns go to a new agent" for key in keys]
            self._retire(old)
        else:
            result.changes.append(f"agents.{name}: added")

    async def _apply_channel(self, name: str, settings: ChannelSettings | None, result: ReloadReport) -> Channel | None:
        """Returns a channel that is new, and not yet connected."""
        old = self._channels.enabled.get(name)
        if not (old and settings and old.settings.type == settings.type):
            result.changes += [f"channels.{name}: removed"] if old else []
            result.changes += [f"channels.{name}: added"] if settings else []
            return await self._replace_channel(name, old, settings)
        if not (changes := [f"channels.{name}.{key}: changed" for key in changed_keys(old.settings, settings)]):
            return None
        if self._sharing.is_standby(old):  # It is made anew, since applying new settings might connect it.
            result.changes += changes
            return await self._replace_channel(name, old, settings)
        try:
            await old.reconfigure(settings)
        except ReconfigureError as error:
            result.failures.append(f"channels.{name}: {error}; it keeps its old settings")
        else:
            result.changes += changes
        return None

    async def _replace_channel(
        self, name: str, old: Channel | None, settings: ChannelSettings | None
    ) -> Channel | None:
        if old:
            await old.stop_intake()
            self._channels.retire(name)
            self._retire(old)
        if not settings:
            return None
        self._channels.add(plugins("channels")[settings.type].load()(name, settings, self._host))
        return self._channels[name]

    def _retire(self, old: RunningAgent | Channel) -> None:
        self._leaving.append(old)
        self._tasks.spawn(self._close_when_idle(old), detached=True)

    async def _close_when_idle(self, old: RunningAgent | Channel) -> None:
        if isinstance(old, RunningAgent):
            while old.turns:
                await asyncio.sleep(_POLL)
            await old.bridge.close()
        else:
            while any(lane.running and lane.running.channel is old for lane in self._core.lanes.all(old.name)):
                await asyncio.sleep(_POLL)
            deadline = time.monotonic() + _LAST_DELIVERIES
            await asyncio.sleep(1)  # For the notices of dropped turns, and for reactions to be taken back.
            while self._core.delivery.pending(old.name) and time.monotonic() < deadline:
                await asyncio.sleep(_POLL)
            if self._channels.get(old.name) is old:
                self._channels.remove(old.name)
                self._core.delivery.abandon(old.name)
            await old.close()
        self._leaving.remove(old)
