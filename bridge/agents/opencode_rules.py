"""OpenCode has no mode that asks. It asks only where a rule says so, and the last rule that matches wins."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from bridge.agents.json_values import object_at, object_in_config
from bridge.agents.presets import operators_file
from bridge.model import Json

_VARIABLE = "OPENCODE_PERMISSION"
_TOOLS = ("edit", "bash", "webfetch")
_FILES = ("opencode.json", "opencode.jsonc")

# By the tool, and then by the pattern of its argument: "ask", "allow" or "deny".
_ToolRules = dict[str, dict[str, str]]


def asking_rules(environment: Mapping[str, str], project: Path) -> dict[str, str]:
    """The variable that makes it ask about whatever the operator's own rules leave open.

    Files also serve the operator's own terminal, so there a rule that allows a whole tool does not count.
    """
    operators: _ToolRules = {}
    for config in _config_files(environment, project):
        for tool, patterns in _rules_in(config).items():
            operators.setdefault(tool, {}).update(patterns | ({"*": "ask"} if patterns.get("*") == "allow" else {}))
    own = object_in_config(environment.get(_VARIABLE, ""))
    for config in (object_in_config(environment.get("OPENCODE_CONFIG_CONTENT", "")), {"permission": own}):
        for tool, patterns in _rules_in(config).items():
            operators.setdefault(tool, {}).update(patterns)
    # Under the tool's own name, OpenCode would merge ours into the operator's rules, and lose their order.
    ours = {f"{tool[:-1]}?": _asking_first(tool, operators) for tool in _TOOLS}
    return {_VARIABLE: json.dumps(own | ours)}


def _asking_first(tool: str, operators: _ToolRules) -> dict[str, str]:
    rules = {"*": "ask"}
    for name, patterns in operators.items():
        for pattern, action in patterns.items() if fnmatchcase(tool, name) else ():
            rules = {key: rules[key] for key in rules if pattern not in ("*", key)} | {pattern: action}
    return rules


def _config_files(environment: Mapping[str, str], project: Path) -> Iterator[Json]:
    """In the order in which OpenCode reads them."""
    home = Path(environment.get("HOME") or Path.home())
    paths = [operators_file(f".config/opencode/{name}", home, environment) for name in ("config.json", *_FILES)]
    paths += [project / environment["OPENCODE_CONFIG"]] if environment.get("OPENCODE_CONFIG") else []
    paths += [folder / name for folder in (project, project / ".opencode") for name in _FILES]
    for path in paths:
        with suppress(OSError):
            if path.is_file():
                yield object_in_config(path.read_text("utf-8-sig", errors="replace"))


def _rules_in(config: Json) -> _ToolRules:
    """`tools` is the older way to switch a tool off."""
    off = [name for name, is_on in object_at(config, "tools").items() if is_on is False]
    rules = {"edit" if name in ("write", "patch") else name: {"*": "deny"} for name in off}
    for tool, rule in _as_table(config.get("permission")).items():
        rules[tool] = {key: action for key, action in _as_table(rule).items() if action in ("ask", "allow", "deny")}
    return rules


def _as_table(rule: object) -> Json:
    return rule if isinstance(rule, dict) else {"*": rule}
