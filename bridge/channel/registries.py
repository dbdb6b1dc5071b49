"""The channels and agents that are running. Only a reload changes them; the core looks them up."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bridge.agents.protocol import AgentBridge, Model
from bridge.channel.base import ChannelBase
from bridge.kit.fairness import FairSlots
from bridge.model import TurnState
from bridge.settings import AcpSettings, AgentSettings, ChannelSettings
from bridge.store.records import Conversation, Turn
from bridge.workspaces.workspaces import Workspaces

Channel = ChannelBase[Any]


class Channels(Mapping[str, Channel]):
    """A channel that a reload removed is retired: it takes nothing new, and stays until its last answer is out."""

    def __init__(self) -> None:
        self._channels: dict[str, Channel] = {}
        self._retired: set[str] = set()

    def __getitem__(self, name: str) -> Channel:
        return self._channels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._channels)

    def __len__(self) -> int:
        return len(self._channels)

    @property
    def enabled(self) -> dict[str, Channel]:
        return {name: channel for name, channel in self._channels.items() if name not in self._retired}

    def settings(self, name: str) -> ChannelSettings:
        settings: ChannelSettings = self._channels[name].settings
        return settings

    def add(self, channel: Channel) -> None:
        self._channels[channel.name] = channel
        self._retired.discard(channel.name)

    def retire(self, name: str) -> None:
        self._retired.add(name)

    def remove(self, name: str) -> None:
        del self._channels[name]
        self._retired.discard(name)


class RunningAgent:
    """An `[agents.NAME]` table with its back end. `turns` counts the turns that use it, with a slot or without.

    `models` are those that its latest session offered, and None until it has had one.
    """

    def __init__(
        self, name: str, settings: AgentSettings, bridge: AgentBridge, workspaces: Workspaces | None = None
    ) -> None:
        self.name = name
        self.settings = settings
        self.bridge = bridge
        self.workspaces = workspaces
        self.slots = FairSlots(settings.max_turns)
        self.turns = 0
        self.models: tuple[Model, ...] | None = None
        self.default_model = ""

    @property
    def has_private_workspaces(self) -> bool:
        return isinstance(self.settings, AcpSettings) and self.settings.workspace == "private"

    @property
    def isolates_people(self) -> bool:
        """Whether each person's work is in a private checkout, inside a sandbox."""
        return self.has_private_workspaces and isinstance(self.settings, AcpSettings) and self.settings.sandbox

    def apply(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.slots.resize(settings.max_turns)

    def note_models(self, models: tuple[Model, ...], *, default: str | None) -> None:
        """`default` is None if the session had chosen a model, and so does not show it."""
        self.models = models
        self.default_model = self.default_model if default is None else default

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.turns += 1
        try:
            yield
        finally:
            self.turns -= 1


Agents = Mapping[str, RunningAgent]


def agent_for(conversation: Conversation, channels: Channels, agents: Agents) -> RunningAgent:
    return agents[conversation.agent_among(channels.settings(conversation.channel).agents_in(conversation.chat_id))]


def agent_of(turn: Turn, channels: Channels, agents: Agents) -> RunningAgent | None:
    """The one that it was sent to. None if a reload has removed that since."""
    conversation = turn.conversation
    offered = channels.settings(conversation.channel).agents_in(conversation.chat_id)
    is_no_longer_offered = turn.agent and turn.agent == conversation.chosen_agent and turn.agent not in offered
    if turn.state is TurnState.QUEUED and is_no_longer_offered:
        return None
    return agents.get(turn.agent) if turn.agent else agent_for(turn.conversation, channels, agents)
