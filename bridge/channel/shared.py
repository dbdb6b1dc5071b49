"""What the collaborators of every channel have in common. A reload changes it in place."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bridge.agents.protocol import AgentBridge
from bridge.channel.base import ChannelBase
from bridge.channel.host import Console
from bridge.channel.signing import Signer
from bridge.kit.fairness import FairSlots
from bridge.masking import Secrets
from bridge.model import Envelope, Language, Problem, conversation_key, turn_reference
from bridge.settings import AgentSettings, ChannelSettings, Limits
from bridge.store.store import Store
from bridge.store.turns import Caps
from bridge.texts import explain, say

Channel = ChannelBase[Any]


@dataclass(eq=False)
class Agent:
    """`slots` bounds its running turns. `turns` counts those that use it, waiting for a slot or not."""

    name: str
    settings: AgentSettings
    bridge: AgentBridge
    slots: FairSlots
    turns: int = 0


class Watchers:
    def __init__(self) -> None:
        self._events: dict[int | None, set[asyncio.Event]] = {}

    @contextmanager
    def watch(self, conversation_id: int | None) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        events = self._events.setdefault(conversation_id, set())
        events.add(event)
        try:
            yield event
        finally:
            events.remove(event)
            if not events:
                del self._events[conversation_id]

    def streamed(self, conversation_id: int | None) -> None:
        for event in self._events.get(conversation_id, ()):
            event.set()

    def stored(self, conversation_id: int | None) -> None:
        self.streamed(conversation_id)
        self.streamed(None)


@dataclass(eq=False)
class Shared:
    """A channel that a reload removed stays in `channels`, and in `retired`, until its last answer is out."""

    store: Store
    signer: Signer
    language: Language
    limits: Limits
    public_url: str | None = None
    link_lifetime: float = 86400
    console: Console | None = None
    channels: dict[str, Channel] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    agents: dict[str, Agent] = field(default_factory=dict)
    watchers: Watchers = field(default_factory=Watchers)
    secrets: Secrets = field(default_factory=Secrets)
    paired_admins: Callable[[str], list[str]] = lambda _: []

    @property
    def state_dir(self) -> Path:
        return self.store.database.state_dir

    def media_folder(self, conversation_id: int) -> Path:
        return self.state_dir / "media" / conversation_key(conversation_id)

    def settings(self, channel: str) -> ChannelSettings:
        settings: ChannelSettings = self.channels[channel].settings
        return settings

    def admins(self, channel: str) -> list[str]:
        return list(dict.fromkeys([*self.settings(channel).admins, *self.paired_admins(channel)]))

    def caps(self, channel: str) -> Caps:
        return Caps(self.limits.waiting_messages, self.settings(channel).daily_limit)

    def say(self, key: str, /, **values: object) -> str:
        return say(self.language, key, **values)

    def cite(self, text: str, turn_id: int) -> str:
        """With the reference that finds the turn's trace and log lines."""
        return self.say("reference", text=text, reference=turn_reference(turn_id))

    def explain(self, problem: Problem) -> str:
        return explain(self.language, problem)


def owner_of(settings: ChannelSettings, envelope: Envelope) -> str:
    """Whose conversation a message joins; empty where the group shares one."""
    return "" if settings.scope == "chat" and envelope.chat.is_group else envelope.sender.id
