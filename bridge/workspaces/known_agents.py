"""Where each known agent keeps its login, its settings and its transcripts, relative to the home folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class KnownAgent:
    """`names` are its programs and packages, and `variables` the prefixes of the environment variables that it reads.

    Of `settings`, a file is copied and a folder is shown read-only. From a JSON file in `only_keys` or `without_keys`,
    a part is copied. `logins` are JSON files whose tokens the agent renews. In `transcripts`, what belongs to a session
    has its id in its name; an agent that uses a database has `forget`, the arguments that delete a session, instead.
    """

    names: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    only_keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    without_keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    logins: tuple[str, ...] = ()
    transcripts: tuple[str, ...] = ()
    forget: tuple[str, ...] = ()


def _in(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


KNOWN_AGENTS = {
    "qwen": KnownAgent(
        ("qwen", "qwen-code"),
        ("QWEN_", "BAILIAN_"),
        _in(".qwen", "settings.json .env QWEN.md agents commands extensions rules skills output-styles"),
        # Qwen Code's own chat channels keep their robots' secrets there.
        without_keys={".qwen/settings.json": ("channels",)},
        logins=_in(".qwen", "oauth_creds.json mcp-oauth-tokens.json"),
        transcripts=_in(".qwen", "projects tmp todos debug file-history plans sessions"),
    ),
    "opencode": KnownAgent(
        ("opencode", "opencode-ai"),
        ("OPENCODE_",),
        _in(".config/opencode", "opencode.json opencode.jsonc config.json AGENTS.md agent agents command commands")
        + _in(".config/opencode", "plugin plugins skill skills tool tools"),
        logins=_in(".local/share/opencode", "auth.json mcp-auth.json"),
        transcripts=(".local/share/opencode/storage",),
        forget=("session", "delete"),
    ),
    "claude": KnownAgent(
        ("claude", "claude-agent-acp", "claude-code-acp"),
        ("CLAUDE_",),
        (*_in(".claude", "settings.json CLAUDE.md agents commands rules skills"), ".claude.json"),
        # The rest of that file is the operator's history.
        only_keys={".claude.json": ("oauthAccount", "primaryApiKey", "hasCompletedOnboarding", "mcpServers")},
        logins=(".claude/.credentials.json",),
        transcripts=_in(".claude", "projects todos debug file-history session-env"),
    ),
    "codex": KnownAgent(
        ("codex", "codex-acp"),
        ("CODEX_",),
        _in(".codex", "config.toml AGENTS.md prompts rules skills"),
        logins=(".codex/auth.json",),
        transcripts=_in(".codex", "sessions archived_sessions shell_snapshots"),
    ),
    "gemini": KnownAgent(
        ("gemini", "gemini-cli"),
        ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_"),
        _in(".gemini", "settings.json .env GEMINI.md google_accounts.json commands extensions skills"),
        logins=_in(".gemini", "oauth_creds.json mcp-oauth-tokens.json"),
        transcripts=(".gemini/tmp",),
        forget=("--delete-session",),
    ),
    "kimi": KnownAgent(
        ("kimi", "kimi-cli"),
        ("KIMI_",),
        _in(".kimi", "config.toml mcp.json device_id skills"),
        logins=(".kimi/credentials/kimi-code.json",),
        transcripts=(".kimi/sessions",),
    ),
    "qoder": KnownAgent(
        ("qodercli",),
        ("QODER_",),
        _in(".qoder", "settings.json .auth/id .auth/user AGENTS.md agents commands skills"),
        transcripts=(".qoder/projects",),
    ),
    "auggie": KnownAgent(
        ("auggie",),
        ("AUGMENT_",),
        _in(".augment", "settings.json commands rules"),
        logins=(".augment/session.json",),
        transcripts=(".augment/sessions",),
    ),
    "goose": KnownAgent(
        ("goose",),
        ("GOOSE_",),
        _in(".config/goose", "config.yaml secrets.yaml permission.yaml .goosehints custom_providers"),
        transcripts=(".local/share/goose/sessions",),
        forget=("session", "remove", "--session-id"),
    ),
    "cursor": KnownAgent(
        ("cursor-agent",),
        ("CURSOR_",),
        _in(".cursor", "cli-config.json mcp.json commands rules"),
        logins=(".config/cursor/auth.json",),
        transcripts=_in(".cursor", "chats projects acp-sessions"),
    ),
    "copilot": KnownAgent(
        ("copilot",),
        ("COPILOT_",),
        _in(".copilot", "config.json settings.json mcp-config.json copilot-instructions.md agents skills"),
        transcripts=(".copilot/session-state",),
    ),
}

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


def recognise(command: Sequence[str]) -> tuple[KnownAgent, int]:
    """The agent, and how many of the command's words it takes to name it: two for `npx qwen --acp`."""
    for count, word in enumerate(command, 1):
        package = word.rpartition("node_modules/")[2].split("/")[:2] if "node_modules/" in word else []
        names = {re.sub(r"@[^/]*$|\.(?:exe|[cm]?js)$", "", name) for name in (Path(word).name, *package)}
        for agent in KNOWN_AGENTS.values():
            if names.intersection(agent.names):
                return agent, count
    return KnownAgent(), 0


def operators_file(relative: str, home: Path, environment: Mapping[str, str]) -> Path:
    for folder, variable in MOVED_BY.items():
        if relative.startswith(f"{folder}/") and environment.get(variable):
            return Path(environment[variable], relative.removeprefix(f"{folder}/"))
    return home / relative
