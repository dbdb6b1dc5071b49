"""What the caller says about an agent's workspaces, and whose each one is."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Options:
    """Every path is absolute.

    `environment` is the bridge's own, without its secrets; a sandbox gets only a part of it. `env` is what the
    operator set for this agent, and always reaches it. `hidden` is never shown, even beneath something that is.
    `programs` must run in the sandbox besides the agent. `memory_bytes` caps each process there; None is half of
    the machine's memory. `other_projects` are other agents' folders, and `written_by_others` all that those write.
    """

    agent: str
    cwd: Path
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    private: bool = True
    sandbox: bool = True
    allow_read: tuple[Path, ...] = ()
    allow_write: tuple[Path, ...] = ()
    setup: str | None = None
    setup_timeout: float = 900
    push_remote: str | None = None
    hidden: tuple[Path, ...] = ()
    other_projects: tuple[Path, ...] = ()
    written_by_others: tuple[Path, ...] = ()
    programs: tuple[str, ...] = ()
    memory_bytes: int | None = None

    @property
    def whole_environment(self) -> dict[str, str]:
        return {**self.environment, **self.env}

    @property
    def operator_home(self) -> Path:
        return Path(self.whole_environment.get("HOME") or Path.home())


@dataclass(frozen=True, slots=True)
class Owner:
    """`person` is empty when a whole chat shares the workspace. The names are only for listings."""

    channel: str
    chat: str
    person: str
    chat_name: str = field(default="", compare=False)
    person_name: str = field(default="", compare=False)

    @property
    def names(self) -> tuple[str, str]:
        return self.chat_name, self.person_name

    def key(self, agent: str) -> str:
        """The name of this owner's workspace for that agent."""
        return key_prefix(agent) + digest(agent, self.channel, self.chat, self.person)


def key_prefix(agent: str) -> str:
    return f"{slug(agent) or 'agent'}-{digest(agent)[:4]}"


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def slug(text: str) -> str:
    """The letters and digits of a text, fit for a folder's or a branch's name."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:24].strip("-")
