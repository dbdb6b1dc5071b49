"""The whole config, validated."""

import difflib
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, SecretStr, ValidationError

from bridge.app.config_file import (
    DATABASE_ADDRESS,
    DATABASE_ADVICE,
    DEFAULT_LANGUAGE,
    DEFAULT_STATE_DIR,
    VARIABLE,
    ConfigError,
    ConfigFile,
)
from bridge.app.plugins import plugins
from bridge.model import Language
from bridge.settings import (
    AcpSettings,
    AgentSettings,
    BaseUrl,
    ChannelSettings,
    ConfigPath,
    DaemonSettings,
    HookSettings,
    Id,
    Limits,
    Secret,
    SecretUrl,
    Settings,
    as_choice,
)

M = TypeVar("M", bound=Settings)
AGENT_TYPES: dict[str, type[AgentSettings]] = {"acp": AcpSettings, "daemon": DaemonSettings}
_DATABASE_VARIABLES = ("PGPASSWORD", "PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY")


def _host_and_port(listen: str) -> str:
    found = re.fullmatch(r"(?:\[[0-9a-fA-F:]+\]|[\w.-]+):[0-9]{1,5}", listen)
    with suppress(ValueError):  # Splitting and encoding raise it, as listening would.
        address = urlsplit(f"//{listen}")
        if found and address.port is not None and (address.hostname or "").encode("idna"):
            return listen
    raise ValueError('must be a host and a port, such as "127.0.0.1:8765"')


def _origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.path or parts.query or parts.fragment:
        raise ValueError('must be a scheme and a host with no path, such as "https://bridge.example.com"')
    return url


def _time_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError('must name a time zone that this machine knows, such as "Asia/Shanghai"') from None


def _database_address(url: SecretStr) -> SecretStr:
    try:
        if not (DATABASE_ADDRESS.fullmatch(url.get_secret_value()) and urlsplit(url.get_secret_value())):
            raise ValueError
    except ValueError:  # Its message may quote a part of the address.
        raise ValueError(DATABASE_ADVICE) from None
    return url


class HttpSettings(Settings):
    listen: Annotated[str, AfterValidator(_host_and_port)] = "127.0.0.1:8765"
    public_url: Annotated[BaseUrl, AfterValidator(_origin)] | None = None
    token: Secret | None = None
    link_lifetime: PositiveFloat = 86400


class General(Settings):
    state_dir: ConfigPath = Field(Path(DEFAULT_STATE_DIR), validate_default=True)
    database: Annotated[Secret, AfterValidator(_database_address)] | None = None
    node: Annotated[Id, Field(max_length=100)] | None = None
    node_timeout: Annotated[float, Field(ge=1, le=3600)] = 5
    shared_dir: ConfigPath | None = None
    language: Language = DEFAULT_LANGUAGE
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    shutdown_grace: NonNegativeFloat = 20
    retention_days: PositiveFloat | None = None
    alert_webhook: SecretUrl | None = None
    timezone: Annotated[Id, AfterValidator(_time_zone)] | None = None
    hooks: dict[str, HookSettings] = Field(default_factory=dict)
    http: HttpSettings = Field(default_factory=HttpSettings)
    limits: Limits = Field(default_factory=Limits)

    @property
    def files_dir(self) -> Path:
        """Where the media and the workspaces are."""
        return self.shared_dir or self.state_dir

    @property
    def node_name(self) -> str:
        return self.node or socket.gethostname()

    def database_passwords(self) -> set[str]:
        """As written in the address, and as the server gets it."""
        address = urlsplit(self.database.get_secret_value() if self.database else "")
        written = [address.password, *re.findall("(?:^|&)(?:ssl)?password=([^&]*)", address.query)]
        return {form for password in written if password for form in (password, unquote(password))}


@dataclass(frozen=True)
class Config:
    """`channels` holds the enabled ones. `secret_names` are the variables that disabled ones refer to."""

    file: ConfigFile
    general: General
    agents: dict[str, AgentSettings]
    channels: dict[str, ChannelSettings]
    secret_names: frozenset[str]

    def secret_values(self) -> set[str]:
        models = (
            self.general,
            self.general.http,
            *self.general.hooks.values(),
            *self.agents.values(),
            *self.channels.values(),
        )
        values = {value.get_secret_value() for model in models for _, value in _secrets_of(model)}
        return values | self.general.database_passwords()

    def secret_variables(self, environment: Mapping[str, str]) -> set[str]:
        """The variables that an agent must not inherit, whatever they are called."""
        secrets = self.secret_values()
        return {
            name
            for name, value in environment.items()
            if name in self.secret_names
            or (self.general.database and name in _DATABASE_VARIABLES)
            or any(s == value.strip() or (len(s) >= 16 and s in value) for s in secrets)
        }


def load_config(path: Path) -> Config:
    file = ConfigFile(path)
    table = file.table()
    agent_tables, channel_tables = _sections(file, table, "agents"), _sections(file, table, "channels")
    hook_tables = _sections(file, table, "hooks") if table.get("hooks") else {}
    hooks = {name: _validate(file, HookSettings, raw, f"hooks.{name}") for name, raw in hook_tables.items()}
    general = _validate(file, General, table, "").model_copy(update={"hooks": hooks})
    agents: dict[str, AgentSettings] = {}
    for name, raw in agent_tables.items():
        raw["type"] = _type_of(file, raw, f"agents.{name}", AGENT_TYPES)
        agents[name] = _validate(file, AGENT_TYPES[raw["type"]], raw, f"agents.{name}")
    adapters = plugins("channels")
    channels: dict[str, ChannelSettings] = {}
    disabled = {name: raw for name, raw in channel_tables.items() if not _is_enabled(file, name, raw)}
    for name, raw in channel_tables.items():
        if name not in disabled:
            raw["type"] = _type_of(file, raw, f"channels.{name}", adapters)
            channels[name] = _validate(file, adapters[raw["type"]].load().settings_model, raw, f"channels.{name}")
    secret_names = frozenset(found[2] for found in VARIABLE.finditer(str(disabled)))
    config = Config(file, general, agents, channels, secret_names)
    raw_tables: list[tuple[Any, dict[str, Any]]] = [(general, table), (general.http, table.get("http", {}))]
    raw_tables += [(agents[name], agent_tables[name]) for name in agents]
    raw_tables += [(channels[name], channel_tables[name]) for name in channels]
    raw_tables += [(hooks[name], hook_tables[name]) for name in hooks]
    for key, problem in (*_conflicts(config, raw_tables), *_conflicts_of_hooks(config, list(channel_tables))):
        raise ConfigError(f"{file.path}: {key}: {problem}")
    return config


class _Switch(Settings):
    enabled: bool = True


def _is_enabled(file: ConfigFile, name: str, raw: dict[str, Any]) -> bool:
    return _validate(file, _Switch, {"enabled": raw.get("enabled", True)}, f"channels.{name}").enabled


def _sections(file: ConfigFile, table: dict[str, Any], kind: str) -> dict[str, dict[str, Any]]:
    sections = table.pop(kind, None)
    if not sections and (near := difflib.get_close_matches(kind, table, 1)):
        raise ConfigError(f"{file.path}: {near[0]}: unknown key; did you mean {kind}?")
    if not sections:
        raise ConfigError(f"{file.path}: {kind}: there is none; add a table such as [{kind}.main]")
    if not isinstance(sections, dict) or not all(isinstance(raw, dict) for raw in sections.values()):
        raise ConfigError(f"{file.path}: {kind}: give each one a table of its own, such as [{kind}.main]")
    return sections


def _type_of(file: ConfigFile, raw: dict[str, Any], key: str, known: Mapping[str, object]) -> str:
    kind = as_choice(raw.get("type"), known)
    if isinstance(kind, str) and kind in known:
        return kind
    if kind is None and (near := difflib.get_close_matches("type", raw, 1, 0.7)):
        raise ConfigError(f"{file.path}: {key}.{near[0]}: unknown key; did you mean type?")
    raise ConfigError(f"{file.path}: {key}.type: must be " + " or ".join(f'"{name}"' for name in sorted(known)))


def _validate(file: ConfigFile, model: type[M], raw: dict[str, Any], key: str) -> M:
    try:
        return model.model_validate(file.expand(raw, key), context={"folder": file.folder})
    except ValidationError as invalid:
        # A misspelt key also leaves one missing, and is the better thing to report.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        names = [part for part in error["loc"] if isinstance(part, str)]
        if error["type"] == "extra_forbidden":
            problem = _unknown_key(model, names)
        elif error["type"] == "missing":
            problem = "is missing; add it"
        elif error["type"] in ("too_short", "string_too_short"):
            problem = "must not be empty"
        else:
            problem = (
                error["msg"]
                .removeprefix("Value error, ")
                .replace("Input should", "must")
                .replace("a valid tuple", "a list")
            )
        raise ConfigError(f"{file.path}: {'.'.join([key, *names]).strip('.')}: {problem}") from None


def _unknown_key(model: Any, names: list[str]) -> str:
    for name in names[:-1]:
        model = model.model_fields[name].annotation
    homes: dict[str, type[Settings]] = {
        "at the top of the file, before any [table]": General,
        "under [channels.NAME]": ChannelSettings,
        "under [agents.NAME]": AgentSettings,
        'under an agent with type = "acp"': AcpSettings,
        'under an agent with type = "daemon"': DaemonSettings,
        "under [http]": HttpSettings,
        "under [limits]": Limits,
        "under [hooks.NAME]": HookSettings,
    }
    for home, other in homes.items():
        if names[-1] in other.model_fields:
            return f"unknown key here; it belongs {home}"
    return f"unknown key; did you mean {difflib.get_close_matches(names[-1], model.model_fields, 1, 0)[0]}?"


def _secrets_of(model: Settings) -> Iterator[tuple[str, SecretStr]]:
    return ((name, value) for name, value in model if isinstance(value, SecretStr))


def _conflicts_of_hooks(config: Config, channel_names: list[str]) -> Iterator[tuple[str, str]]:
    """`channel_names` include the disabled ones, whose hooks refuse their calls until they are enabled."""
    for name, hook in config.general.hooks.items():
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            yield f"hooks.{name}", 'its name is part of a URL, so use only letters, digits, "-", "_" and "."'
        if hook.channel not in channel_names:
            yield f"hooks.{name}.channel", "must name one of the channels: " + ", ".join(channel_names)
        if hook.token == config.general.http.token:
            yield f"hooks.{name}.token", "is also the token under [http], which reads every conversation; make another"
        channel = config.channels.get(hook.channel)
        if hook.agent and channel and hook.agent not in (offered := channel.agents_in(hook.group or "")):
            yield f"hooks.{name}.agent", "must name one of the agents that its chat offers: " + ", ".join(offered)


def _conflicts(config: Config, raw_tables: list[tuple[Any, dict[str, Any]]]) -> Iterator[tuple[str, str]]:
    general = config.general
    if config.file.folder.resolve().is_relative_to(general.state_dir):
        yield "state_dir", 'must be a folder of its own, such as "state"'
    if general.shared_dir and not general.database:
        yield "shared_dir", "works only together with database; on one machine with SQLite, leave it out"
    if shared := general.shared_dir:
        is_nested = shared.is_relative_to(general.state_dir) or general.state_dir.is_relative_to(shared)
        if is_nested or config.file.folder.resolve().is_relative_to(shared):
            yield "shared_dir", 'must be a folder of its own, apart from state_dir, such as "/mnt/dingbridge"'
    for name, channel in config.channels.items():
        if "*" in channel.admins:
            yield f"channels.{name}.admins", 'must name each admin; "*" works only in the allow lists'
        named = [("agent", channel.agent), *(("agents", each) for each in channel.agents)]
        named += [(f'groups."{chat}".agent', group.agent) for chat, group in channel.groups.items() if group.agent]
        for key in (key for key, agent_name in named if agent_name not in config.agents):
            yield f"channels.{name}.{key}", "must name one of the agents: " + ", ".join(config.agents)
        if channel.approvers == "admins" and not channel.admins:
            yield f"channels.{name}.approvers", "nobody could approve anything; list someone in admins"
        for other_name, other in config.channels.items():
            if (
                other_name < name
                and channel.identity
                and (other.type, other.identity) == (channel.type, channel.identity)
            ):
                yield (
                    f"channels.{name}",
                    f"is the same robot as channels.{other_name}; each would get half of its messages",
                )
    private = {"shared_dir": general.files_dir} if general.shared_dir else {}
    private["state_dir"] = general.state_dir
    if config.file.dotenv.exists():
        private[".env"] = config.file.dotenv.resolve()
    for model, raw in raw_tables:
        if any(not VARIABLE.search(str(raw.get(key))) for key, _ in _secrets_of(model)):
            private["this file, which holds a secret"] = config.file.path.resolve()
    sandboxed = [name for name, agent in config.agents.items() if isinstance(agent, AcpSettings) and agent.sandbox]
    for name, agent in config.agents.items():
        if isinstance(agent, DaemonSettings) and not agent.token and sandboxed:
            yield (
                f"agents.{name}.token",
                f"is missing, so the sandboxed agents.{sandboxed[0]} could use this daemon to run commands outside "
                "its sandbox; start the daemon with QWEN_SERVER_TOKEN, and set token to that",
            )
        if agent.file_access == "url" and not config.general.http.public_url:
            yield f"agents.{name}.file_access", '"url" needs an absolute public_url under [http]'
        if isinstance(agent, AcpSettings) and not agent.cwd.is_dir():
            yield f"agents.{name}.cwd", f"{agent.cwd} is not a folder; create it"
        for what, path in private.items():
            if agent.cwd and path.is_relative_to(agent.cwd):
                yield (
                    f"agents.{name}.cwd",
                    f"contains {what}, so the agent could read it; give the agent another folder",
                )
