"""What is in the model's request, behind real agents and an endpoint that refuses bodies over 6 MiB."""

import asyncio
import io
import re
from dataclasses import asdict
from pathlib import Path

import pytest
from PIL import Image

from tests.support.fake_model import Call, SeenImage
from tests.support.pictures import noise, photo, picture
from tests.support.screenshots import read, screenshot

pytestmark = pytest.mark.timeout(600)

PATIENCE = 180
ZOOM = "mcp__dingbridge__zoom"
CHANNEL = {"team": {"merge_window": 0, "sends_per_minute": 1000}}


@pytest.fixture(autouse=True)
def strict_endpoint(model, dingtalk):
    model.body_limit, dingtalk.switches.webhook_per_minute = 6 << 20, None
    yield
    assert model.refused == []


@pytest.fixture
def start(start_bridge, stopped_daemon, request):
    """The back end is "qwen", "sandboxed" (Qwen Code with the default settings), "daemon" or "opencode"."""

    async def start(back_end, **limits):
        if back_end == "daemon":
            await stopped_daemon.start()
            agent = {"type": "daemon", "url": stopped_daemon.url, "token": stopped_daemon.token}
        else:
            agent = asdict(request.getfixturevalue("opencode_acp" if back_end == "opencode" else "qwen_acp"))
            agent |= {"workspace": None, "sandbox": None} if back_end == "sandboxed" else {}
        return await start_bridge({"agents": {"main": agent}, "channels": CHANNEL, "limits": limits})

    return start


async def ask(chat, words, *pictures):
    """The next message, so a notice that comes before the answer fails the test."""
    await (chat.rich_text(words, *pictures) if pictures else chat.text(words))
    return (await chat.next_message(PATIENCE)).text


def size_of(seen):
    return Image.open(io.BytesIO(seen.data)).size


def zoom(name, x=0, y=0, width=400, height=300):
    return Call(ZOOM, {"picture": name, "x": x, "y": y, "width": width, "height": height})


async def converse_in_pictures(chat, model, turns):
    """Two pictures of 0.9 MB in each turn. The model must have them, and remember how the conversation went."""
    for turn in range(turns):
        pair = [noise("PNG", 600, 500, seed=2 * turn + each) for each in range(2)]
        model.script(f"answer {turn}.")
        assert await ask(chat, f"question {turn}.", *pair) == f"answer {turn}."
        request = model.requests[-1]
        assert request.images[:2] == [SeenImage.of(each, "image/png") for each in pair]
        assert all(f"answer {earlier}." in request.all_text for earlier in range(max(0, turn - 10), turn))
    assert len(model.requests) == turns


@pytest.mark.parametrize("back_end", ["sandboxed", "daemon"])
async def test_thirty_turns_of_pictures_never_go_blind_and_then_the_other_limits_hold(start, back_end, dingtalk, model):
    bridge, chat = await start(back_end), dingtalk.dm()
    await converse_in_pictures(chat, model, 30)
    assert {event["by"] for event in bridge.events("session.shed_pictures")} == {"resuming"}

    photos = [photo(2_300_000, seed=seed) for seed in range(4)]
    assert await ask(chat, "compare", *photos) == "saw 4 images"
    assert all(1600 <= max(size_of(seen)) <= 2000 for seen in model.requests[-1].images)

    model.script(Call("glob", {"pattern": "*.txt"}))
    assert await ask(chat, "count", *(picture(seed=seed) for seed in range(24))) == "tool finished"
    before, after = model.requests[-2:]
    assert after.all_images == before.images
    legend = before.text.partition("picture blocks, in order:")[2].partition("\n\n")[0]
    assert re.findall(r"\[Image (\d+)\]", legend) == [str(number) for number in range(1, 25)]
    assert len(legend.strip().splitlines()) == len(after.all_images) < 20


async def test_opencode_keeps_its_pictures_on_a_resume_and_so_gets_a_new_session(start, dingtalk, model):
    bridge = await start("opencode")
    await converse_in_pictures(dingtalk.dm(), model, 4)
    assert {event["by"] for event in bridge.events("session.shed_pictures")} == {"replacing"}


@pytest.mark.parametrize(
    ("back_end", "size", "options"),
    [
        ("qwen", (1080, 12000), {"text_size": 40, "language": "zh", "dark": True, "spacing": 3}),
        ("daemon", (5120, 1440), {"text_size": 14, "language": "en", "spacing": 8}),
    ],
    ids=["long-zh-dark", "wide-en-light"],
)
async def test_the_text_of_a_screenshot_can_be_read_in_the_request(start, dingtalk, model, back_end, size, options):
    await start(back_end)
    shot = screenshot(*size, **options)
    assert (await ask(dingtalk.dm(), "read this", shot.data)).startswith("saw ")
    [request] = model.requests
    first, last = map(int, re.search(r"(\d+)-(\d+): the parts of \[Image 1\]", request.text).groups())
    assert last == len(request.images)
    assert await asyncio.to_thread(shot.share_read_in, [seen.data for seen in request.images[first - 1 :]]) >= 0.95


@pytest.mark.parametrize("back_end", ["qwen", "sandboxed"])
async def test_zoom_shows_full_detail_counts_against_the_budget_and_stays_in_its_chat(start, back_end, dingtalk, model):
    bridge, chat, other = await start(back_end, session_pictures=4), dingtalk.dm("ann"), dingtalk.dm("bob")
    shot = screenshot(2400, 600, text_size=40)
    model.script(zoom("1", 0, 0, 1000, 600))
    assert await ask(chat, "read the left", shot.data) == "tool finished"
    asked, zoomed = model.requests
    assert ("[Image 1] 2400x600" in asked.text, "at full detail" in zoomed.tool_results[0]) == (True, True)
    assert [size_of(seen) for seen in zoomed.images] == [(1000, 600)]
    assert shot.phrases[0][0] in read(zoomed.images[0].data)

    path = re.search(r"^\[Image 1\] (/\S+)", asked.text, re.MULTILINE)[1]
    [original] = (bridge.state_dir / "media/c1").glob("*.png")
    model.script(zoom("1"), zoom(path), zoom(str(original)), "found nothing")
    assert await ask(other, "look at theirs") == "found nothing"
    assert all("no such picture" in each.tool_results[0] and not each.all_images for each in model.requests[-3:])

    model.script(zoom(path, 100), zoom("1", 200), zoom("1", 300), "full")
    assert await ask(chat, "look closer") == "full"
    assert [len(each.all_images) for each in model.requests[-4:]] == [2, 3, 4, 4]
    assert "no room" in model.requests[-1].tool_results[0]

    # Qwen Code would keep the regions through a resume.
    model.script(zoom("1", 300))
    assert await ask(chat, "go on") == "tool finished"
    assert [size_of(seen) for seen in model.requests[-1].all_images] == [size_of(asked.images[0]), (400, 300)]
    await bridge.restart()
    model.script(zoom("1", 400), zoom("1", 500), zoom("1", 600), "full again")
    assert await ask(chat, "and more") == "full again"
    assert [len(each.all_images) for each in model.requests[-4:]] == [2, 3, 4, 4]
    assert not bridge.events("approval.requested")


async def test_pictures_that_the_agent_opens_by_itself_count_against_the_budget(start, dingtalk, model):
    await start("qwen", session_pictures=4)
    chat = dingtalk.dm()
    await ask(chat, "look", picture(seed=1))
    path = re.search(r"^\[Image 1\] (/\S+)", model.requests[-1].text, re.MULTILINE)[1]
    copies = [Path(path).with_name(f"copy{seed}.png") for seed in (2, 3)]
    for seed, copy in enumerate(copies, 2):
        copy.write_bytes(picture(seed=seed))
    model.script(*(Call("read_file", {"file_path": str(copy)}) for copy in copies), "read both")
    assert await ask(chat, "open the others") == "read both"
    assert len(model.requests[-1].all_images) == 3
    await ask(chat, "two more", picture(seed=4), picture(seed=5))
    assert 2 <= len(model.requests[-1].all_images) <= 4
