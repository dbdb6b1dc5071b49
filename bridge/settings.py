"""The shapes of the config file that the layers below `app` read. Sizes are bytes and times are seconds."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal, Self, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bridge.model import Chat, Sender

MB = 1_000_000
MIB = 1 << 20
# With more picture bytes than this in its running turns, Qwen Code's daemon kills all its sessions.
DAEMON_PICTURE_BYTES = 47 * MIB


def _at_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError('starts with "~" and the name of no account; write "~/folder"') from None


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (Path((info.context or {}).get("folder", ".")) / _at_home(path)).resolve()


def _as_text(value: object) -> object:
    if isinstance(value, float):
        raise ValueError("put it in quotes")
    return str(value).strip() if type(value) in (int, str) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _one_id(text: str) -> str:
    if re.search(r"[,，、]|\s", text):
        raise ValueError('give each its own quotes, as in ["one", "two"]')
    return text


def _as_command(value: object, info: ValidationInfo) -> object:
    words = shlex.split(value) if isinstance(value, str) else value
    program = words[0] if isinstance(words, list | tuple) and words else None
    if program == "":
        raise ValueError("must start with a program")
    if not isinstance(words, list | tuple) or not isinstance(program, str) or "/" not in program:
        return words
    # Not resolved: a virtual environment's python is a symlink, and works only under its own name.
    return [str(Path((info.context or {}).get("folder", ".")).absolute() / _at_home(Path(program))), *words[1:]]


def _web_address(url: str) -> str:
    parts = urlsplit(url)  # It and `port` raise ValueError for a malformed address.
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an absolute URL that starts with http:// or https://")
    return url.rstrip("/")


def _secret_address(url: SecretStr) -> SecretStr:
    try:
        _web_address(url.get_secret_value())
    except ValueError:  # Its message may quote a part of the address.
        raise ValueError("must be an absolute URL that starts with http:// or https://") from None
    return url


def as_choice(value: object, choices: Iterable[str]) -> object:
    """The one choice that `value` spells, in any letter case; else `value` itself."""
    if isinstance(value, list):
        return [as_choice(item, choices) for item in value]
    matches = {choice for choice in choices if isinstance(value, str) and choice.lower() == value.strip().lower()}
    return matches.pop() if len(matches) == 1 else value


def _choices_in(annotation: object) -> Iterator[str]:
    for argument in get_args(annotation):
        if get_origin(annotation) is Literal and isinstance(argument, str):
            yield argument
        else:
            yield from _choices_in(argument)


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
Paths = Annotated[tuple[ConfigPath, ...], BeforeValidator(_as_list)]
Id = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Ids = Annotated[tuple[Annotated[Id, AfterValidator(_one_id)], ...], BeforeValidator(_as_list)]
Secret = Annotated[SecretStr, Field(min_length=1), BeforeValidator(_as_text)]
SecretUrl = Annotated[Secret, AfterValidator(_secret_address)]
BaseUrl = Annotated[str, AfterValidator(_web_address)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _accept_any_letter_case(cls, value: object, info: ValidationInfo) -> object:
        return as_choice(value, list(_choices_in(cls.model_fields[str(info.field_name)].annotation)))


class Limits(Settings):
    download_bytes: PositiveInt = 100 * MB
    download_stall: PositiveFloat = 15
    pictures_per_turn: PositiveInt = 50
    picture_pixels: PositiveInt = 250_000_000
    picture_bytes: PositiveInt = 1 * MB
    picture_side: PositiveInt = 2000
    turn_picture_bytes: PositiveInt = 4 * MB
    session_picture_bytes: PositiveInt = 4 * MB
    session_pictures: PositiveInt = 19
    waiting_messages: PositiveInt = 50
    answer_bytes: PositiveInt = 60_000
    outgoing_file_bytes: PositiveInt = 20 * MB
    schedules_per_person: NonNegativeInt = 20
    schedule_interval: PositiveInt = 300


class AgentSettings(Settings):
    """What every back end shares."""

    type: str
    cwd: ConfigPath | None = None
    approval_mode: Id = "default"
    allow_commands: Annotated[tuple[Id, ...], BeforeValidator(_as_list)] = ()
    images: bool = True
    file_access: Literal["path", "url", "none"] = "path"
    max_turns: PositiveInt = 16
    turn_timeout: PositiveFloat = 600
    cancel_timeout: PositiveFloat = 10
    start_timeout: PositiveFloat = 60
    session_idle: PositiveFloat = 1800


class AcpSettings(AgentSettings):
    type: Literal["acp"] = "acp"
    command: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_as_command)]
    cwd: ConfigPath
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    workspace: Literal["private", "shared"] = "private"
    sandbox: bool = True
    allow_read: Paths = ()
    allow_write: Paths = ()
    setup: Id | None = None
    push_remote: Id | None = None
    max_processes: PositiveInt | None = None
    line_bytes: PositiveInt = 64 * MIB


def _within_the_daemons_room(size: int) -> int:
    if size > DAEMON_PICTURE_BYTES:
        raise ValueError(f"must be at most {DAEMON_PICTURE_BYTES}, since more kills every session on the daemon")
    return size


class DaemonSettings(AgentSettings):
    type: Literal["daemon"] = "daemon"
    url: BaseUrl
    token: Secret | None = None
    picture_budget: Annotated[PositiveInt, AfterValidator(_within_the_daemons_room)] = 32 * MIB


def _as_conditions(value: object) -> object:
    """TOML reads `a.b = 1` as a table in a table. Numbers and booleans are compared as JSON writes them."""
    return dict(_conditions_in(value, "")) if isinstance(value, dict) else value


def _conditions_in(table: dict[str, object], prefix: str) -> Iterator[tuple[str, list[str]]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _conditions_in(value, f"{prefix}{key}.")
        else:
            values = value if isinstance(value, list) else [value]
            yield prefix + key, [str(each).lower() if isinstance(each, bool) else str(each) for each in values]


class HookSettings(Settings):
    token: Secret
    channel: Id
    user: Id | None = None
    group: Id | None = None
    prompt: str = ""
    agent: Id | None = None
    mention: Ids = ()
    only_if: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_as_conditions)] = Field(default_factory=dict)
    max_unfinished: PositiveInt = 5
    per_hour: PositiveInt = 20
    per_day: PositiveInt = 60

    @model_validator(mode="after")
    def _has_one_chat(self) -> Self:
        if (self.user is None) == (self.group is None):
            raise ValueError("give either a user or a group")
        if self.mention and not self.group:
            raise ValueError("mention works only with a group")
        return self


class GroupSettings(Settings):
    agent: Id | None = None
    members: bool = False
    read_only: bool = False


def _leaves_settings_alone(commands: tuple[str, ...]) -> tuple[str, ...]:
    for command in commands:
        if command.removeprefix("/").lower() == "config":
            raise ValueError(f"{command} would let anyone in the chat switch the agent's approvals off; remove it")
    return commands


class ChannelSettings(Settings):
    """What every channel shares. An adapter adds its own keys in a subclass."""

    type: str
    agent: Id
    agents: Ids = ()
    enabled: bool = True
    allow_users: Ids = ()
    allow_groups: Ids = ()
    admins: Ids = ()
    read_only_users: Ids = ()
    groups: dict[str, GroupSettings] = Field(default_factory=dict)
    pairing: bool = True
    daily_limit: PositiveInt | None = None
    scope: Literal["user", "chat"] = "user"
    busy: Literal["collect", "followup", "steer"] = "collect"
    merge_window: NonNegativeFloat = 8
    progress_after: NonNegativeFloat = 60
    instructions: str = ""
    agent_commands: Annotated[Ids, AfterValidator(_leaves_settings_alone)] = ()
    approvers: Literal["asker", "admins"] = "asker"
    approval_timeout: PositiveFloat = 1800
    download_concurrency: PositiveInt = 16

    @property
    def identity(self) -> str:
        """The platform account, if the channel has one. Message ids are unique within it; no two channels share it."""
        return ""

    @property
    def all_agents(self) -> set[str]:
        return {self.agent, *self.agents, *(group.agent for group in self.groups.values() if group.agent)}

    def group(self, chat_id: str) -> GroupSettings:
        return self.groups.get(chat_id) or GroupSettings.model_construct()

    def agents_in(self, chat_id: str) -> tuple[str, ...]:
        """Those that a conversation in this chat may use, its default first."""
        return tuple(dict.fromkeys([self.group(chat_id).agent or self.agent, *self.agents]))

    def is_read_only(self, chat: Chat, sender: Sender) -> bool:
        return sender.id in self.read_only_users or self.group(chat.id).read_only

    def owner_of(self, chat: Chat, sender: Sender) -> str:
        """Whose conversation a message joins; empty where the group shares one."""
        return "" if self.scope == "chat" and chat.is_group else sender.id
