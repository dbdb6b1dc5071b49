"""The trivial ACP agent behind every bridge. It needs only the standard library.

Its answer is a receipt: when the prompt's last byte came, and a digest of each picture. A prompt that holds
`stream 500 chunks` gets that many chunks of 20 bytes after the receipt, and one that holds
`take 0.5 seconds` is answered that much later.
"""

import hashlib
import json
import re
import sys
import threading
import time
import uuid

CHUNK = "- **all** is `well`\n"
_PICTURE = b'"data":"'
_LONGEST_LINE = 64 << 20


def digest(base64):
    return hashlib.sha256(base64).hexdigest()[:12]


def receipt(arrived, digests):
    return f"receipt {arrived:.6f} {' '.join(digests)}\n\n"


def _lines():
    """Each line as (buffer, start, end, time of arrival). One buffer is reused, so that reading costs little."""
    buffer = bytearray(_LONGEST_LINE)
    view, filled = memoryview(buffer), 0
    while count := sys.stdin.buffer.raw.readinto(view[filled:]):
        arrived, start, unsearched, filled = time.time(), 0, filled, filled + count
        while (end := buffer.find(b"\n", max(start, unsearched), filled)) >= 0:
            yield buffer, start, end, arrived
            start = end + 1
        if start:
            buffer[: filled - start] = buffer[start:filled]
            filled -= start


def _parse(buffer, start, end):
    """The message, with a digest in place of each picture's data."""
    pieces = []
    while (found := buffer.find(_PICTURE, start, end)) >= 0:
        opening = found + len(_PICTURE)
        closing = buffer.find(b'"', opening, end)
        pieces += [buffer[start:opening], digest(memoryview(buffer)[opening:closing]).encode()]
        start = closing
    return json.loads(b"".join([*pieces, buffer[start:end]]))


def _line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def _chunk(session_id, text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return _line(method="session/update", params={"sessionId": session_id, "update": update})


def _answer(params, arrived):
    blocks, session_id = params["prompt"], params["sessionId"]
    digests = [block["data"] for block in blocks if block["type"] == "image"]
    wanted = re.search(r"stream (\d+) chunks", " ".join(block.get("text", "") for block in blocks))
    chunks = int(wanted[1]) if wanted else 0
    return _chunk(session_id, receipt(arrived, digests)) + _chunk(session_id, CHUNK) * chunks


def _seconds_wanted(params):
    wanted = re.search(r"take ([\d.]+) seconds", params["prompt"][-1].get("text", ""))
    return float(wanted[1]) if wanted else 0


def _write(output):
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


def main():
    for buffer, start, end, arrived in _lines():
        message, output, result, delay = _parse(buffer, start, end), b"", {}, 0
        match message.get("method"):
            case "initialize":
                result = {"protocolVersion": 1, "agentCapabilities": {"promptCapabilities": {"image": True}}}
            case "session/new":
                modes = {"currentModeId": "default", "availableModes": [{"id": "default", "name": "Default"}]}
                result = {"sessionId": str(uuid.uuid4()), "modes": modes}
            case "session/prompt":
                output, result = _answer(message["params"], arrived), {"stopReason": "end_turn"}
                delay = _seconds_wanted(message["params"])
        if "id" in message:
            output += _line(id=message["id"], result=result)
            threading.Timer(delay, _write, [output]).start() if delay else _write(output)


if __name__ == "__main__":
    main()
