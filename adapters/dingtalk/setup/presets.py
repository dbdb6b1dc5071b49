"""How to start each known ACP agent so that it asks before it acts."""

from typing import NamedTuple


class Preset(NamedTuple):
    """`tried` is whether this project's tests run the real program."""

    command: tuple[str, ...]
    approval_mode: str = "default"
    env: tuple[tuple[str, str], ...] = ()
    tried: bool = False


_OPENCODE_ASKS = '{"permission":{"edit":"ask","bash":"ask","webfetch":"ask"}}'

PRESETS = {
    "qwen": Preset(("qwen", "--acp", "--approval-mode", "default"), tried=True),
    "opencode": Preset(("opencode", "acp"), "build", (("OPENCODE_CONFIG_CONTENT", _OPENCODE_ASKS),), tried=True),
    "claude": Preset(("claude-agent-acp",)),
    "codex": Preset(("codex-acp",), "read-only"),
    "gemini": Preset(("gemini", "--acp", "--approval-mode", "default")),
    "kimi": Preset(("kimi", "acp")),
    "qoder": Preset(("npx", "@qoder-ai/qodercli", "--acp")),
    "auggie": Preset(("npx", "@augmentcode/auggie", "--acp")),
    "goose": Preset(("goose", "acp"), "approve", (("GOOSE_MODE", "approve"),)),
    "cursor": Preset(("cursor-agent", "acp")),
    "copilot": Preset(("copilot", "--acp", "--stdio")),
}
