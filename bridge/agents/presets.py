"""How to start each known ACP agent so that it asks before it acts."""

from typing import NamedTuple

UNCONFIRMED = "dingbridge has not seen this agent ask before it acts. `doctor` checks whether it does."


class Preset(NamedTuple):
    """`caveat` is what `init` says of the agent."""

    command: tuple[str, ...]
    approval_mode: str = "default"
    env: tuple[tuple[str, str], ...] = ()
    caveat: str = ""


_OPENCODE_ASKS = '{"permission":{"edit":"ask","bash":"ask","webfetch":"ask"}}'
# Unless it is logged in, Codex reads an API key from the environment only when told to.
_CODEX_USES_KEY = '{"methodId":"api-key"}'
# Auggie's default mode never asks, and a rule covers one tool.
_AUGGIE_TOOLS = (
    *("launch-process", "write-process", "web-fetch"),
    *("save-file", "str-replace-editor", "apply_patch", "remove-files"),
)
_AUGGIE_ASKS = tuple(f"--permission={tool}:ask-user" for tool in _AUGGIE_TOOLS)

PRESETS = {
    "qwen": Preset(("qwen", "--acp", "--approval-mode", "default")),
    "opencode": Preset(("opencode", "acp"), "build", (("OPENCODE_CONFIG_CONTENT", _OPENCODE_ASKS),)),
    "claude": Preset(("claude-agent-acp",)),
    "codex": Preset(
        ("codex-acp",),
        "read-only",
        (("DEFAULT_AUTH_REQUEST", _CODEX_USES_KEY),),
        caveat="Codex runs commands unasked, in its read-only sandbox.",
    ),
    "gemini": Preset(("gemini", "--acp", "--approval-mode", "default")),
    "kimi": Preset(("kimi", "acp")),
    "qoder": Preset(("npx", "@qoder-ai/qodercli", "--acp", "--permission-mode", "default"), caveat=UNCONFIRMED),
    "auggie": Preset(
        ("npx", "@augmentcode/auggie", "--acp", *_AUGGIE_ASKS),
        caveat="Auggie asks only about the tools that its command lists. Add any MCP tools there too.",
    ),
    "goose": Preset(("goose", "acp"), "approve", (("GOOSE_MODE", "approve"),)),
    "copilot": Preset(("copilot", "--acp"), "https://agentclientprotocol.com/protocol/session-modes#agent"),
}
