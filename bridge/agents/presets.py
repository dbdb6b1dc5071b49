"""The known ACP agents: how to start each so that it asks before it acts, and what it keeps in its home folder."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bridge.texts.operating import phrase

UNCONFIRMED = phrase("caveat.unconfirmed")


@dataclass(frozen=True, slots=True)
class Preset:
    """`init` offers those that have a `command`, and says the `caveat`. Paths are relative to the home folder."""

    command: tuple[str, ...] = ()
    approval_mode: str = "default"
    env: tuple[tuple[str, str], ...] = ()
    # Arguments that make it ask. Each is added unless its key is in the operator's command already.
    asking_arguments: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    caveat: str = ""
    # Its programs and packages, and the prefixes of the environment variables that it reads.
    names: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    # Protects a server that it opens on loopback, which other sandboxes can reach.
    password_variable: str = ""
    # A file is copied into each private home, and a folder is shown read-only. Of some JSON files, a part is copied.
    settings: tuple[str, ...] = ()
    only_keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    without_keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # JSON files whose tokens it renews. The first is the login to its model.
    logins: tuple[str, ...] = ()
    # In these folders, a session's files have its id in their names. `forget` are arguments that delete a session.
    transcripts: tuple[str, ...] = ()
    forget: tuple[str, ...] = ()

    def new_password(self) -> dict[str, str]:
        """What to add to the environment of each of its processes."""
        return {self.password_variable: secrets.token_hex(16)} if self.password_variable else {}


# Unless it is logged in, Codex reads an API key from the environment only when told to.
_CODEX_USES_KEY = '{"methodId":"api-key"}'
# Auggie's default mode never asks, and a rule covers one tool.
_AUGGIE_TOOLS = (
    *("launch-process", "write-process", "web-fetch"),
    *("save-file", "str-replace-editor", "apply_patch", "remove-files"),
)
_AUGGIE_ASKS = tuple(f"--permission={tool}:ask-user" for tool in _AUGGIE_TOOLS)


def _in(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


KNOWN_AGENTS = {
    "qwen": Preset(
        ("qwen", "--acp", "--approval-mode", "default"),
        # Otherwise it starts itself a second time, and each workspace has two processes.
        env=(("QWEN_CODE_NO_RELAUNCH", "true"),),
        names=("qwen", "qwen-code"),
        variables=("QWEN_", "BAILIAN_"),
        settings=_in(".qwen", "settings.json .env QWEN.md agents commands extensions rules skills output-styles"),
        # Qwen Code's own chat channels keep their robots' secrets there.
        without_keys={".qwen/settings.json": ("channels",)},
        logins=_in(".qwen", "oauth_creds.json mcp-oauth-tokens.json"),
        transcripts=_in(".qwen", "projects tmp todos debug file-history plans sessions"),
    ),
    "opencode": Preset(
        ("opencode", "acp"),
        "build",
        password_variable="OPENCODE_SERVER_PASSWORD",
        names=("opencode", "opencode-ai"),
        variables=("OPENCODE_",),
        settings=_in(
            ".config/opencode", "opencode.json opencode.jsonc config.json AGENTS.md agent agents command commands"
        )
        + _in(".config/opencode", "plugin plugins skill skills tool tools"),
        logins=_in(".local/share/opencode", "auth.json mcp-auth.json"),
        transcripts=(".local/share/opencode/storage",),
        forget=("session", "delete"),
    ),
    "claude": Preset(
        ("claude-agent-acp",),
        names=("claude", "claude-agent-acp", "claude-code-acp"),
        variables=("CLAUDE_",),
        settings=(*_in(".claude", "settings.json CLAUDE.md agents commands rules skills"), ".claude.json"),
        # The rest of that file is the operator's history.
        only_keys={".claude.json": ("oauthAccount", "primaryApiKey", "hasCompletedOnboarding", "mcpServers")},
        logins=(".claude/.credentials.json",),
        transcripts=_in(".claude", "projects todos debug file-history session-env"),
    ),
    "codex": Preset(
        ("codex-acp",),
        "read-only",
        (("DEFAULT_AUTH_REQUEST", _CODEX_USES_KEY),),
        caveat=phrase("caveat.codex"),
        names=("codex", "codex-acp"),
        variables=("CODEX_",),
        settings=_in(".codex", "config.toml AGENTS.md prompts rules skills"),
        logins=(".codex/auth.json",),
        transcripts=_in(".codex", "sessions archived_sessions shell_snapshots"),
    ),
    "gemini": Preset(
        ("gemini", "--acp", "--approval-mode", "default"),
        names=("gemini", "gemini-cli"),
        variables=("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_"),
        settings=_in(".gemini", "settings.json .env GEMINI.md google_accounts.json commands extensions skills"),
        logins=_in(".gemini", "oauth_creds.json mcp-oauth-tokens.json"),
        transcripts=(".gemini/tmp",),
        forget=("--delete-session",),
    ),
    "kimi": Preset(
        ("kimi", "acp"),
        names=("kimi", "kimi-cli"),
        variables=("KIMI_",),
        settings=_in(".kimi", "config.toml mcp.json device_id skills"),
        logins=(".kimi/credentials/kimi-code.json",),
        transcripts=(".kimi/sessions",),
    ),
    "qoder": Preset(
        ("npx", "@qoder-ai/qodercli", "--acp", "--permission-mode", "default"),
        asking_arguments={"--permission-mode": ("--permission-mode", "default")},
        caveat=UNCONFIRMED,
        names=("qodercli",),
        variables=("QODER_",),
        settings=_in(".qoder", "settings.json .auth/id .auth/user AGENTS.md agents commands skills"),
        transcripts=(".qoder/projects",),
    ),
    "auggie": Preset(
        ("npx", "@augmentcode/auggie", "--acp", *_AUGGIE_ASKS),
        caveat=phrase("caveat.auggie"),
        asking_arguments={f"{tool}:": (rule,) for tool, rule in zip(_AUGGIE_TOOLS, _AUGGIE_ASKS, strict=True)},
        names=("auggie",),
        variables=("AUGMENT_",),
        settings=_in(".augment", "settings.json commands rules"),
        logins=(".augment/session.json",),
        transcripts=(".augment/sessions",),
    ),
    "goose": Preset(
        ("goose", "acp"),
        "approve",
        (("GOOSE_MODE", "approve"),),
        names=("goose",),
        variables=("GOOSE_",),
        settings=_in(".config/goose", "config.yaml secrets.yaml permission.yaml .goosehints custom_providers"),
        transcripts=(".local/share/goose/sessions",),
        forget=("session", "remove", "--session-id"),
    ),
    "cursor": Preset(
        names=("cursor-agent",),
        variables=("CURSOR_",),
        settings=_in(".cursor", "cli-config.json mcp.json commands rules"),
        logins=(".config/cursor/auth.json",),
        transcripts=_in(".cursor", "chats projects acp-sessions"),
    ),
    "copilot": Preset(
        ("copilot", "--acp"),
        "https://agentclientprotocol.com/protocol/session-modes#agent",
        names=("copilot",),
        variables=("COPILOT_",),
        settings=_in(".copilot", "config.json settings.json mcp-config.json copilot-instructions.md agents skills"),
        transcripts=(".copilot/session-state",),
    ),
}
PRESETS = {name: agent for name, agent in KNOWN_AGENTS.items() if agent.command}

# The variables with which an operator moves one of those folders.
MOVED_BY = {
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".qwen": "QWEN_HOME",
    ".claude": "CLAUDE_CONFIG_DIR",
    ".codex": "CODEX_HOME",
    ".kimi": "KIMI_SHARE_DIR",
    ".copilot": "COPILOT_HOME",
}


def recognise(command: Sequence[str]) -> tuple[Preset, int]:
    """The agent, and how many of the command's words it takes to name it: two for `npx qwen --acp`."""
    for count, word in enumerate(command, 1):
        package = word.rpartition("node_modules/")[2].split("/")[:2] if "node_modules/" in word else []
        names = {re.sub(r"@[^/]*$|\.(?:exe|[cm]?js)$", "", name) for name in (Path(word).name, *package)}
        for agent in KNOWN_AGENTS.values():
            if names.intersection(agent.names):
                return agent, count
    return Preset(), 0


def operators_file(relative: str, home: Path, environment: Mapping[str, str]) -> Path:
    for folder, variable in MOVED_BY.items():
        if relative.startswith(f"{folder}/") and environment.get(variable):
            return Path(environment[variable], relative.removeprefix(f"{folder}/"))
    return home / relative
