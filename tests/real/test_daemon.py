"""DingTalk's simulator, the real process and the real `qwen serve`."""

import asyncio
import re

import pytest

from daemon_client import DaemonClient
from tests.support.daemon_tap import DaemonTap
from tests.support.fake_model import SeenImage, Shell
from tests.support.pictures import photo, picture

pytestmark = pytest.mark.timeout(300)

PATIENCE = 120
FORMATS = ["PNG", "JPEG", "PNG", "WEBP", "JPEG"]
NAMES = ["image.png", "image-2.jpeg", "image-3.png", "image-4.webp", "image-5.jpeg"]
RAISED_LIMITS = dict.fromkeys(("picture_side", "picture_bytes", "turn_picture_bytes", "session_picture_bytes"), 10**8)


@pytest.fixture
def bridge_to(start_bridge, stopped_daemon):
    def bridge_to(url=stopped_daemon.url, limits=None, **keys):
        agent = {"type": "daemon", "url": url, "token": stopped_daemon.token, **keys}
        return start_bridge({"agents": {"main": agent}, "channels": {"team": {"merge_window": 0}}, "limits": limits})

    return bridge_to


@pytest.fixture
async def client(stopped_daemon):
    async with DaemonClient(stopped_daemon.url, stopped_daemon.token) as client:
        yield client


async def reply(chat):
    return (await chat.next_message(PATIENCE)).text


async def reply_with(chat, words):
    """Skips notices."""
    while words not in (text := await reply(chat)):
        assert "/retry" not in text
    return text


def five_pictures():
    return [picture(kind, 640, 480, seed=seed) for seed, kind in enumerate(FORMATS)]


async def only_session(client, daemon):
    (live,) = await client.live_sessions(str(daemon.workspace))
    return client.session(live.session_id)


async def test_five_pictures_make_five_uploads_at_once_and_one_prompt(daemon, model, dingtalk, bridge_to, client):
    pictures, chat = five_pictures(), dingtalk.dm()
    async with DaemonTap(daemon, uploads_together=5) as tap:
        bridge = await bridge_to(tap.url)
        await chat.rich_text("Compare ", *pictures)
        assert await reply(chat) == "saw 5 images"

    assert [download.complete for download in dingtalk.downloads] == [True] * 5
    uploads = tap.posts("/attachments")
    assert sorted((upload.name, upload.status) for upload in uploads) == sorted((name, 201) for name in NAMES)
    assert max(upload.started for upload in uploads) < min(upload.answered for upload in uploads)
    assert [prompt.status for prompt in tap.posts("/prompt")] == [202]

    updates = [event.data async for event in (await only_session(client, daemon)).transcript()]
    sent = [update["content"] for update in updates if update["sessionUpdate"] == "user_message_chunk"]
    assert [block["attachmentId"] for block in sent if block["type"] == "image"] == NAMES

    (request,) = model.requests
    assert request.images == [
        SeenImage.of(data, f"image/{kind.lower()}") for data, kind in zip(pictures, FORMATS, strict=True)
    ]
    originals = re.findall(r"^\[Image \d\] (/\S+)$", request.text, re.MULTILINE)
    assert [(daemon.workspace / path).read_bytes() for path in originals] == pictures
    assert not any(daemon.token in line for line in bridge.output)


async def test_the_web_shell_shows_the_five_previews(daemon, dingtalk, bridge_to, client, browser, tmp_path):
    widths, chat = [400, 440, 480, 520, 560], dingtalk.dm()
    await bridge_to()
    await chat.rich_text(
        "Compare ", *(picture(kind, width, 400, seed=width) for kind, width in zip(FORMATS, widths, strict=True))
    )
    assert await reply(chat) == "saw 5 images"

    page = await browser.new_page(viewport={"width": 1400, "height": 900})
    await page.goto(f"{daemon.url}/session/{(await only_session(client, daemon)).id}#token={daemon.token}")
    await page.get_by_text("saw 5 images").first.wait_for()
    previews = "[...document.images].filter(image => image.naturalHeight == 400 && image.checkVisibility())"
    await page.wait_for_function(f"() => {previews}.length == 5")
    await page.screenshot(path=tmp_path / "web-shell.png")
    assert await page.evaluate(f"{previews}.map(image => image.naturalWidth)") == widths


async def test_a_14_mb_photo_arrives_fitted_beside_a_broken_picture(daemon, model, dingtalk, bridge_to):
    large, small, chat = photo(14_000_000), picture(), dingtalk.dm()
    assert len(large) > 13_000_000
    await bridge_to()
    await chat.rich_text(large, b"not a picture", small, "What are these?")
    assert "[Image 2]" in await reply(chat)
    assert await reply(chat) == "saw 2 images"

    fitted, untouched = model.requests[0].images
    assert (fitted.mime_type, untouched) == ("image/jpeg", SeenImage.of(small, "image/png"))
    assert 100_000 < fitted.size <= 1_000_000
    assert "[Image 2] Not available" in model.requests[0].text


async def test_five_chats_of_five_photos_at_once_are_all_answered_by_a_slow_model(daemon, model, dingtalk, bridge_to):
    photos = [photo(2_300_000, seed=seed) for seed in range(5)]
    chats = [dingtalk.dm(f"user{number}") for number in range(5)]
    bridge = await bridge_to(limits=RAISED_LIMITS)
    model.hold()
    for number, chat in enumerate(chats):
        await chat.rich_text(*photos[number:], *photos[:number], f"From {chat.user}")
    await model.request(2, PATIENCE)
    await bridge.wait_log("turn.waiting", 3, timeout=PATIENCE)

    await dingtalk.dm("writer").text("Words pass by")
    assert "Words pass by" in (await model.request(3)).text
    model.delay = 1
    model.release()
    for chat in chats:
        await reply_with(chat, "saw 5 images")

    assert sum("in the queue" in chat.messages[0].text for chat in chats) == 3
    seen = [SeenImage.of(data, "image/jpeg") for data in photos]
    for number, chat in enumerate(chats):
        (request,) = [request for request in model.requests if f"From {chat.user}" in request.text]
        assert request.images == seen[number:] + seen[:number]


async def test_more_users_than_the_session_cap_keep_their_own_history(stopped_daemon, model, dingtalk, bridge_to):
    await stopped_daemon.start("--max-sessions", "3")
    model.answer = lambda request: " ".join(re.findall(r"user\d+ says \w+", request.all_text)).replace("says", "said")
    chats = [dingtalk.dm(f"user{number}") for number in range(10)]
    bridge = await bridge_to()
    for chat in chats:
        await chat.text(f"{chat.user} says hello")
    for chat in chats:
        assert await reply_with(chat, "hello") == f"{chat.user} said hello"

    await bridge.restart(kill=True)
    for chat in chats:
        await chat.text(f"{chat.user} says bye")
    for chat in chats:
        assert await reply_with(chat, "bye") == f"{chat.user} said hello {chat.user} said bye"


async def test_a_daemon_that_is_down_at_start_delays_or_fails_turns(stopped_daemon, dingtalk, bridge_to):
    bridge, chat = await bridge_to(start_timeout=1), dingtalk.dm()
    await chat.picture(picture())
    assert "not available" in await reply(chat)
    assert "cannot be reached" in (await bridge.cli("channel", "status", "--json")).stdout

    bridge.configure({"agents": {"main": {"start_timeout": PATIENCE}}})
    await bridge.restart()
    await dingtalk.acked(await chat.text("/retry"))
    await stopped_daemon.start()
    await reply_with(chat, "saw 1 images")


async def test_a_daemon_restart_fails_the_running_turn_and_keeps_the_conversation(daemon, model, dingtalk, bridge_to):
    bridge, chat = await bridge_to(), dingtalk.dm()
    await chat.text("Remember the word plum")
    await reply(chat)
    model.hold()
    await chat.rich_text(*five_pictures())
    await model.request(2)
    await daemon.restart()
    model.release()
    assert "exited midway" in await reply(chat)
    assert len(model.requests) == 2

    model.script(Shell("touch asked"))
    await chat.text("/retry")
    await reply_with(chat, "touch asked")
    assert len(model.requests[2].images) == 5
    assert "plum" in model.requests[2].all_text
    assert not (daemon.workspace / "asked").exists(), "the approval mode was set again"
    await chat.text("/approve")
    await reply_with(chat, "tool finished")
    assert len(bridge.events("bridge.ready")) == 1


@pytest.mark.parametrize("turn_ends", ["while the bridge is down", "after it is back"])
async def test_a_killed_bridge_picks_its_turn_up(daemon, model, dingtalk, bridge_to, client, turn_ends):
    bridge, chat = await bridge_to(), dingtalk.dm()
    model.script("Half before and half after")
    model.hold(after_words=2)
    await chat.rich_text(*five_pictures())
    await model.request(1)
    await bridge.kill()

    if turn_ends == "while the bridge is down":
        model.release()
        session = await only_session(client, daemon)
        while (await session.turn()).in_flight:
            await asyncio.sleep(0.05)
    await bridge.start()
    model.release()
    assert await reply(chat) == "Half before and half after"

    await chat.text("And now?")
    assert await reply(chat) == "saw 0 images"
    assert [len(request.all_images) for request in model.requests] == [5, 5]
