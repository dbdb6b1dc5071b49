"""The demo's ACP agent. It has no model: it decodes the pictures that it is given and says what it found."""

import base64
import colorsys
import io
import json
import re
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from bridge.addresses import MARKER
from bridge.model import Json

# Each name holds up to that hue, in degrees.
_HUES = ((15, "red"), (45, "orange"), (70, "yellow"), (170, "green"), (255, "blue"), (300, "purple"), (345, "pink"))
_FILE_LINE = re.compile(rf"^(?!\[Image){MARKER} (/.+)$", re.MULTILINE)
_CONTEXT = re.compile(r"\A\[Context from dingbridge.*?\n\[End of context\]\n", re.DOTALL)
_LEGEND_LINE = re.compile(r"^([1-9]\d?)(?:-(\d\d?))?: (an overview|the parts) of (\[Image \d+\])", re.MULTILINE)
_MODES = {"currentModeId": "default", "availableModes": [{"id": "default", "name": "Default"}]}
_NO_MODEL = "I am the demo's agent and have no model. Send me pictures, and I will say what I decoded."


def main_colour(image: Image.Image) -> str:
    counts = image.convert("RGB").resize((64, 64), Image.Resampling.NEAREST).quantize(4).convert("RGB").getcolors()
    commonest: Any = max(counts or ())[1]
    hue, saturation, value = colorsys.rgb_to_hsv(*(channel / 255 for channel in commonest))
    if value < 0.2:
        return "black"
    if saturation < 0.15:
        return "white" if value > 0.85 else "grey"
    return next((name for limit, name in _HUES if hue * 360 < limit), "red")


def describe(encoded: str) -> str:
    try:
        data = base64.b64decode(encoded)
        with Image.open(io.BytesIO(data)) as image:
            return f"{image.format}, {image.width} x {image.height}, {len(data):,} bytes, mostly {main_colour(image)}"
    except (OSError, ValueError):
        return "could not be decoded"


def pieces_in(text: str, count: int) -> Iterator[tuple[int, str]]:
    """The blocks that the prompt calls a piece of a picture, by number."""
    for first, last, kind, marker in _LEGEND_LINE.findall(text):
        for part, number in enumerate(range(int(first), min(int(last or first), count) + 1), 1):
            yield number, f"{f'part {part}' if kind == 'the parts' else kind} of {marker}"


def answer(blocks: list[Json]) -> str:
    pictures = [describe(block["data"]) for block in blocks if block["type"] == "image"]
    text = _CONTEXT.sub("", "\n".join(block["text"] for block in blocks if block["type"] == "text"))
    pieces = dict(pieces_in(text, len(pictures)))
    for number, piece in pieces.items():
        pictures[number - 1] += f" ({piece})"
    files = [path for path in map(Path, _FILE_LINE.findall(text)) if path.is_file()]
    paragraphs = [f"I can open `{path.name}`: {path.stat().st_size:,} bytes." for path in files]
    if pictures:
        count = len(pictures) - len(pieces) + len({piece.rpartition(" of ")[2] for piece in pieces.values()})
        heading = "I decoded 1 picture" if count == 1 else f"I decoded {count} pictures"
        heading += f" in {len(pictures)} blocks" * bool(pieces) + (", in this order:" if pictures[1:] else ":")
        paragraphs[:0] = [heading, "\n".join(f"{number}. {found}" for number, found in enumerate(pictures, 1))]
    return "\n\n".join(paragraphs) or _NO_MODEL


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def result_of(method: str, params: Json) -> Json | None:
    match method:
        case "initialize":
            return {
                "protocolVersion": 1,
                "agentInfo": {"name": "dingbridge-demo", "version": "1"},
                "agentCapabilities": {"promptCapabilities": {"image": True}},
            }
        case "session/new":
            return {"sessionId": uuid.uuid4().hex, "modes": _MODES}
        case "session/set_mode":
            return {}
        case "session/prompt":
            content = {"type": "text", "text": answer(params["prompt"])}
            update = {"sessionUpdate": "agent_message_chunk", "content": content}
            send(method="session/update", params={"sessionId": params["sessionId"], "update": update})
            return {"stopReason": "end_turn"}
    return None


def serve() -> None:
    for request in map(json.loads, sys.stdin.buffer):
        if "id" not in request:
            continue
        if (result := result_of(request["method"], request.get("params", {}))) is None:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        else:
            send(id=request["id"], result=result)


if __name__ == "__main__":
    serve()
