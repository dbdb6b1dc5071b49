"""Interprets what an ACP agent says during a turn, for both back ends. No shape of input makes these fail."""

from urllib.parse import unquote

from bridge.agents.events import AgentEvent, ImageOutput, Resource, Text, ToolCall, Working
from bridge.agents.json_values import object_at, objects_at, text_at
from bridge.model import Json

_PICTURE_FILES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp")


def interpret_update(update: object) -> AgentEvent:
    """The event for the `update` of a `session/update`. Whatever has nothing to show is `Working`."""
    meta = object_at(update, "_meta")
    source = text_at(meta, "source")
    # Qwen Code marks so what a sub-agent says, and its own notes that a background task has ended.
    if meta.get("parentToolCallId") or (source.startswith("background_") and not source.endswith("_response")):
        return Working()
    match text_at(update, "sessionUpdate"):
        case "agent_message_chunk":
            stands_alone = meta.get("qwenDiscreteMessage") is True
            return _content(object_at(update, "content"), text_at(update, "messageId"), stands_alone)
        case "tool_call" | "tool_call_update" if call_id := text_at(update, "toolCallId"):
            return ToolCall(
                call_id, text_at(update, "title"), text_at(update, "status"), reads_picture=_reads_picture(update)
            )
        case "plan":
            return _plan(objects_at(update, "entries"))
    return Working()


def is_background(update: object) -> bool:
    """Whether it belongs to a turn that Qwen Code began by itself."""
    return "backgroundTurn" in object_at(update, "_meta")


def _content(block: Json, message_id: str, stands_alone: bool) -> AgentEvent:
    match block:
        case {"type": "text", "text": str(text)} if text:
            # As it is, since the next chunk may hold the other half of an emoji.
            return Text(text, message_id=message_id, stands_alone=stands_alone)
        case {"type": "image"} if data := text_at(block, "data"):
            return ImageOutput(data, text_at(block, "mimeType"))
        case {"type": "resource" | "resource_link" | "audio"}:
            return _resource(object_at(block, "resource") or block)
    return Working()


def _resource(fields: Json) -> Resource | Working:
    uri, text, data = (
        text_at(fields, "uri"),
        text_at(fields, "text"),
        text_at(fields, "blob") or text_at(fields, "data"),
    )
    name = text_at(fields, "name") or unquote(uri.partition("?")[0].rpartition("/")[2])
    return Resource(name, uri, text_at(fields, "mimeType"), text, data) if uri or text or data else Working()


def _reads_picture(call: object) -> bool:
    """Such a tool puts the picture into the model's request."""
    paths = [text_at(place, "path") for place in objects_at(call, "locations")]
    paths += [text_at(object_at(call, "rawInput"), key) for key in ("file_path", "filePath", "path")]
    return text_at(call, "kind") in ("read", "") and any(path.lower().endswith(_PICTURE_FILES) for path in paths)


def _plan(entries: list[Json]) -> ToolCall:
    """A plan has no id, so each state of it gets one and ends the narration before it."""
    steps = tuple((text_at(entry, "status"), text_at(entry, "content")) for entry in entries)
    current = next((content for status, content in steps if status == "in_progress"), "")
    return ToolCall(f"plan:{hash(steps):x}", current, is_plan=True)
