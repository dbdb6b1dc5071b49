"""The adapter in the manual, installed as a third party's would be."""

import asyncio
import json
import re
from pathlib import Path

from tests.support.people import digests
from tests.support.pictures import picture

PAGE = (Path(__file__).parents[2] / "docs/adapters.md").read_text("utf-8")


async def test_the_manuals_adapter_carries_a_picture_and_an_answer(start_bridge, tmp_path):
    (tmp_path / "lines_adapter.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    metadata = tmp_path / "lines_adapter-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: lines-adapter\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[dingbridge.channels]\nlines = lines_adapter:LinesChannel\n")
    (tmp_path / "shot.png").write_bytes(picture())
    channel = {"type": "lines", "agent": "main", "socket": "lines.sock", "allow_users": ["lin"]}
    bridge = await start_bridge({"channels": {"team": channel}}, env={"PYTHONPATH": tmp_path})

    reader, writer = await asyncio.open_unix_connection(bridge.folder / "lines.sock")
    message = {"id": "1", "user": "lin", "text": "<<say seen>>", "pictures": [str(tmp_path / "shot.png")]}
    writer.write(json.dumps(message).encode() + b"\n")
    assert json.loads(await reader.readline()) == {"text": "seen"}
    assert [image["sha256"] for image in bridge.agent.prompts[0]["images"]] == digests(picture())
    writer.close()
    assert await bridge.stop() == 0
