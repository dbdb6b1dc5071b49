"""Makes Qwen Code show our tools to its model. By itself it hides MCP tools behind a search, and bars them in plans."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from bridge.agents.tools.tool import SERVER_NAME

_VARIABLE = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_USUAL_PLACES = ("/etc/qwen-code/system-defaults.json", "/Library/Application Support/QwenCode/system-defaults.json")


def write_qwen_defaults(file: Path, tool_names: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Gives what to add to the agent's `environment`, which other agents ignore. The agent must be able to read `file`.

    Qwen Code reads one file of defaults, so an operator's own is left in force.
    """
    is_set = _VARIABLE in environment or "QWEN_CODE_SYSTEM_SETTINGS_PATH" in environment
    if is_set or any(Path(place).exists() for place in _USUAL_PLACES):
        return {}
    names = [f"mcp__{SERVER_NAME}__{name}" for name in tool_names]
    file.write_text(json.dumps({"$version": 4, "tools": {"visible": names}, "permissions": {"allow": names}}))
    return {_VARIABLE: str(file)}
