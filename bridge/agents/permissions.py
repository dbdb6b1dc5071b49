"""Interprets an agent's permission requests, for both back ends. No shape of input makes these fail."""

import json
import re
import shlex
from collections.abc import Sequence

from bridge.agents.diffs import unified_diff
from bridge.agents.events import PermissionOption, PermissionRequest, Question, Text
from bridge.agents.json_values import object_at, objects_at, storable, text_at
from bridge.model import Json

_FOLDER_KEYS = ("directory", "workdir", "cwd")
# An agent may enter this mode by itself during a turn: it changes nothing there, and asks before it leaves.
PLANNING_MODE = "plan"
# ACP does not say which options change the mode, so the kind of call and the option's id and name have to tell.
_MODE_WIDE_CALLS = ("edit", "delete", "move", "switch_mode")
_SWITCHES_MODE = r"restore_previous|switch_to|accept.?edits|auto.?(accept|approve|edit)|all.edits|bypass|yolo"
_STOPS_ASKING = r"\bmode\b|^auto\b|everything|all (tools|commands)|(stop|never|don.?t|not).?ask(?! again for)"
# What may accompany a command without changing what it does.
_COMMAND_KEYS = {"command", "description", "timeout", "timeout_ms", "is_background", "run_in_background", *_FOLDER_KEYS}
_FILE_KINDS = ("edit", "read", "delete", "move")
_PATH_KEY = r"(?i)(path|file|dir|directory)s?$|^(source|destination|src|dest|dst|from|to|target)$"
# An input under one of these may name further files in a form that we do not read.
_OPAQUE_KEY = r"(?i)patch|changes|command|pattern|glob"


def interpret_permission(request_id: str, params: object) -> PermissionRequest:
    """`params` holds `toolCall` and `options`, as in `session/request_permission`."""
    call = object_at(params, "toolCall")
    options = tuple(
        PermissionOption(option_id, text_at(option, "kind"), text_at(option, "name"))
        for option in objects_at(params, "options")
        if (option_id := text_at(option, "optionId")) and not _changes_mode(option, call)
    )
    title = text_at(call, "title") or text_at(object_at(call, "_meta"), "toolName") or text_at(call, "kind")
    questions, kind = _questions(call), text_at(call, "kind")
    detail, raw = "" if questions else _detail(call), object_at(call, "rawInput")
    folders = {folder for key in _FOLDER_KEYS if (folder := text_at(raw, key))}
    only_runs = kind == "execute" and raw.keys() <= _COMMAND_KEYS and len(folders) <= 1 and not _diffs(call)
    return PermissionRequest(
        request_id,
        title,
        detail,
        options,
        questions,
        kind,
        command=_command_line(raw) if only_runs else "",
        folder=folders.pop() if len(folders) == 1 else "",
        paths=_paths(call) if kind in _FILE_KINDS else (),
    )


def option_of_kind(request: PermissionRequest, kind: str) -> str | None:
    return next((option.id for option in request.options if option.kind == kind), None)


def breaks_planning(call: Json) -> bool:
    """OpenCode asks about an edit even in its plan mode, if its config says to ask about edits."""
    return _leaves_planning(call) or call.get("kind") in _MODE_WIDE_CALLS or bool(_diffs(call))


def _leaves_planning(call: Json) -> bool:
    return call.get("kind") == "switch_mode" or text_at(call.get("_meta"), "toolName") == "exit_plan_mode"


def proposed_plan(call: Json) -> Text | None:
    """The plan in a request to leave planning, which is what the person has asked for."""
    words = [text_at(item.get("content"), "text") for item in objects_at(call, "content")]
    plan = text_at(call.get("rawInput"), "plan") or "\n".join(filter(None, words))
    return Text(plan, message_id=f"plan:{text_at(call, 'toolCallId')}") if plan and _leaves_planning(call) else None


def _diffs(call: Json) -> list[Json]:
    return [item for item in objects_at(call, "content") if item.get("type") == "diff"]


def _paths(call: Json) -> tuple[str, ...]:
    named: list[object] = [item.get("path") for item in (*_diffs(call), *objects_at(call, "locations"))]
    raw = call.get("rawInput") or {}
    if not isinstance(raw, dict):
        return ()
    for key, value in raw.items():
        if re.search(_PATH_KEY, key):
            named += value if isinstance(value, list) else [value]
        elif re.search(_OPAQUE_KEY, key) or isinstance(value, dict | list):
            return ()
    paths = tuple(dict.fromkeys(storable(path) if isinstance(path, str) else "" for path in named))
    return () if "" in paths or (call.get("kind") == "move" and len(paths) < 2) else paths


def _changes_mode(option: Json, call: Json) -> bool:
    """A lasting grant for an edit covers all edits, with every agent that we know."""
    kind, words = text_at(option, "kind"), f"{text_at(option, 'optionId')} {text_at(option, 'name')}".lower()
    if kind != "allow_always":
        return kind == "allow_once" and bool(re.search(_SWITCHES_MODE, words))
    is_mode_wide = call.get("kind") in _MODE_WIDE_CALLS or _diffs(call)
    return bool(is_mode_wide or re.search(f"{_SWITCHES_MODE}|{_STOPS_ASKING}", words))


def _questions(call: Json) -> tuple[Question, ...]:
    if object_at(call, "_meta").get("qwenInteractionKind") != "user_question":
        return ()
    return tuple(
        Question(
            text_at(question, "question") or text_at(question, "header"),
            tuple(label for option in objects_at(question, "options") if (label := text_at(option, "label"))),
            multiple=question.get("multiSelect") is True,
        )
        for question in objects_at(call.get("rawInput"), "questions")
    )


def _detail(call: Json) -> str:
    content = objects_at(call, "content")
    diffs = [
        unified_diff(text_at(item, "path"), text_at(item, "oldText"), text_at(item, "newText")) for item in _diffs(call)
    ]
    if effects := [effect for effect in (_command(call), *diffs) if effect]:
        return "\n".join(effects)
    if raw := call.get("rawInput"):
        return storable(raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False))
    words = [text_at(item.get("content"), "text") for item in content]
    paths = [text_at(location, "path") for location in objects_at(call, "locations")]
    return "\n".join(filter(None, words + paths))


def _command(call: Json) -> str:
    raw = object_at(call, "rawInput")
    # Other tools have a "command" argument too, and showing it alone would hide the rest.
    if call.get("kind") != "execute" and len(raw) > 1:
        return ""
    if not (command := _command_line(raw)) or raw.get("args"):
        return ""
    return "\n".join([command, *(f"# {key}: {folder}" for key in _FOLDER_KEYS if (folder := text_at(raw, key)))])


def _command_line(raw: Json) -> str:
    command = raw.get("command")
    return storable(shlex.join(map(str, command))) if isinstance(command, list) else text_at(raw, "command")


def permission_outcome(option_id: str | None, answers: Sequence[str] = ()) -> Json:
    """The result of a permission request, which is also the body of a daemon vote. None cancels it."""
    if option_id is None:
        return {"outcome": {"outcome": "cancelled"}}
    result: Json = {"outcome": {"outcome": "selected", "optionId": option_id}}
    if answers:
        result["answers"] = {str(position): answer for position, answer in enumerate(answers)}
    return result
