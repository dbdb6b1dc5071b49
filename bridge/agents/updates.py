"""Interprets what an ACP agent says during a turn, for both back ends. No shape of input makes these fail."""

import json
import re
import shlex
from collections.abc import Sequence

from bridge.agents.diffs import unified_diff
from bridge.agents.events import (
    AgentEvent,
    ImageOutput,
    PermissionOption,
    PermissionRequest,
    Question,
    Text,
    ToolCall,
    Working,
)
from bridge.model import Json

_FOLDER_KEYS = ("directory", "workdir", "cwd")
# An agent may enter this mode by itself during a turn: it changes nothing there, and asks before it leaves.
PLANNING_MODE = "plan"
# ACP does not say which options change the mode, so the kind of call and the option's id and name have to tell.
_MODE_WIDE_CALLS = ("edit", "delete", "move", "switch_mode")
_SWITCHES_MODE = r"restore_previous|switch_to|accept.?edits|auto.?(accept|approve|edit)|all.edits|bypass|yolo"
_STOPS_ASKING = r"\bmode\b|^auto\b|everything|all (tools|commands)|(stop|never|don.?t|not).?ask(?! again for)"


def object_at(value: object, *keys: str) -> Json:
    """The JSON object under these nested keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_at(value: object, key: str) -> list[Json]:
    items = object_at(value).get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def text_at(value: object, key: str) -> str:
    text = object_at(value).get(key)
    return storable(text) if isinstance(text, str) else ""


def storable(text: str) -> str:
    """JSON can carry half a surrogate pair, which neither SQLite nor a socket takes."""
    return text.encode(errors="replace").decode()


def interpret_update(update: object) -> AgentEvent:
    """The event for the `update` of a `session/update`. Whatever has nothing to show is `Working`."""
    meta = object_at(update, "_meta")
    # Qwen Code marks so what its sub-agents and its background tasks say, which is no part of the answer.
    if meta.get("parentToolCallId") or text_at(meta, "source").startswith("background_"):
        return Working()
    match text_at(update, "sessionUpdate"):
        case "agent_message_chunk":
            return _content(object_at(update, "content"))
        case "tool_call" | "tool_call_update" if call_id := text_at(update, "toolCallId"):
            return ToolCall(call_id, text_at(update, "title"), text_at(update, "status"))
        case "plan":
            return _plan(objects_at(update, "entries"))
    return Working()


def _content(block: Json) -> AgentEvent:
    match block:
        case {"type": "text", "text": str(text)} if text:
            return Text(text)  # As it is, since the next chunk may hold the other half of an emoji.
        case {"type": "image"} if data := text_at(block, "data"):
            return ImageOutput(data, text_at(block, "mimeType"))
    return Working()


def _plan(entries: list[Json]) -> ToolCall:
    """A plan has no id, so each state of it gets one and ends the narration before it."""
    steps = tuple((text_at(entry, "status"), text_at(entry, "content")) for entry in entries)
    current = next((content for status, content in steps if status == "in_progress"), "")
    return ToolCall(f"plan:{hash(steps):x}", current)


def interpret_permission(request_id: str, params: object) -> PermissionRequest:
    """`params` holds `toolCall` and `options`, as in `session/request_permission`."""
    call = object_at(params, "toolCall")
    options = tuple(
        PermissionOption(option_id, text_at(option, "kind"), text_at(option, "name"))
        for option in objects_at(params, "options")
        if (option_id := text_at(option, "optionId")) and not _changes_mode(option, call)
    )
    title = text_at(call, "title") or text_at(object_at(call, "_meta"), "toolName") or text_at(call, "kind")
    questions = _questions(call)
    return PermissionRequest(request_id, title, "" if questions else _detail(call), options, questions)


def _changes_mode(option: Json, call: Json) -> bool:
    """A lasting grant for an edit covers all edits, with every agent that we know."""
    kind, words = text_at(option, "kind"), f"{text_at(option, 'optionId')} {text_at(option, 'name')}".lower()
    if kind != "allow_always":
        return kind == "allow_once" and bool(re.search(_SWITCHES_MODE, words))
    has_diff = any(item.get("type") == "diff" for item in objects_at(call, "content"))
    return (
        call.get("kind") in _MODE_WIDE_CALLS or has_diff or bool(re.search(f"{_SWITCHES_MODE}|{_STOPS_ASKING}", words))
    )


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
        unified_diff(text_at(item, "path"), text_at(item, "oldText"), text_at(item, "newText"))
        for item in content
        if item.get("type") == "diff"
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
    command = raw.get("command")
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    if not command or not isinstance(command, str) or raw.get("args"):
        return ""
    folders = [f"# {key}: {folder}" for key in _FOLDER_KEYS if (folder := text_at(raw, key))]
    return "\n".join([storable(command), *folders])


def permission_outcome(option_id: str | None, answers: Sequence[str] = ()) -> Json:
    """The result of a permission request, which is also the body of a daemon vote. None cancels it."""
    if option_id is None:
        return {"outcome": {"outcome": "cancelled"}}
    result: Json = {"outcome": {"outcome": "selected", "optionId": option_id}}
    if answers:
        result["answers"] = {str(position): answer for position, answer in enumerate(answers)}
    return result
