"""An ACP agent that names the stripes of the first and the last picture, as a model with vision would."""

import base64
import io
import json
import sys

from PIL import Image, ImageColor

NAMES = {ImageColor.getrgb(name): name for name in ("red", "green", "blue", "yellow", "black", "white")}
RESULTS = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {"promptCapabilities": {"image": True}}},
    "session/new": {"sessionId": "s"},
    "session/prompt": {"stopReason": "end_turn"},
}


def stripes(encoded):
    picture = Image.open(io.BytesIO(base64.b64decode(encoded)))
    return ", ".join(NAMES[picture.getpixel((picture.width * n // 8, 0))] for n in (1, 3, 5, 7))


def serve():
    for request in map(json.loads, sys.stdin):
        pictures = [block["data"] for block in request["params"].get("prompt", []) if block["type"] == "image"]
        for picture in pictures[:1] + pictures[1:][-1:]:
            text = f"颜色是{stripes(picture)}, ordered from the left."
            update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
            print(json.dumps({"method": "session/update", "params": {"sessionId": "s", "update": update}}))
        if "id" in request:
            print(json.dumps({"id": request["id"], "result": RESULTS[request["method"]]}), flush=True)


if __name__ == "__main__":
    serve()
