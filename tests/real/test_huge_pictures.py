"""Files with very many pixels, through the real bridge. They take a few seconds and gigabytes to make."""

import re
from pathlib import Path

import psutil
import pytest

from tests.support.people import Person
from tests.support.pictures import huge, photo


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


@pytest.mark.timeout(300)
@pytest.mark.parametrize("format", ["WEBP", "PNG", "AVIF", "JPEG"])
async def test_hundreds_of_megapixels_reach_the_agent_while_the_bridge_stays_small(start_bridge, format):
    bridge = await start_bridge({"channels": {"team": {"merge_window": 0}}})
    person = Person(bridge)
    data = photo(30_000_000, dimensions=(16320, 12240)) if format == "JPEG" else huge(format)
    await person.chat.rich_text("what is this?", data)
    await bridge.wait_log("media.fitted", timeout=200)
    exchange = await person.answered()
    assert (len(exchange.images), exchange.notices) == (1, [])
    assert peak_megabytes(bridge.pid) < 400
    assert not [child for child in psutil.Process(bridge.pid).children() if "decoder" in " ".join(child.cmdline())]
