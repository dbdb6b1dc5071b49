"""Nothing is lost between a chat and the agent, in either direction."""

import asyncio
import re

import pytest

from tests.contract.driver import Picture
from tests.support.bridge import shares_bridge
from tests.support.people import Exchange, digests
from tests.support.pictures import noise, picture
from tests.support.scripted_agent import PIXEL_PNG

pytestmark = shares_bridge


@pytest.mark.parametrize("in_group", [False, True])
async def test_pictures_arrive_byte_for_byte_in_their_places_and_download_side_by_side(stage, in_group):
    (user, chat), platform, gate = stage.newcomer(in_group=in_group), stage.platform, asyncio.Event()
    shots, before = [noise(width=300, height=200, seed=seed) for seed in range(3)], platform.downloads
    await chat.say("old:", Picture(shots[0], gate), "new:", *map(Picture, shots[1:]), f"<<say seen {user}>>")
    async with asyncio.timeout(30):
        while platform.downloads < before + 3:
            await asyncio.sleep(0.01)
    gate.set()
    assert f"seen {user}" in (await chat.next()).text
    [prompt] = stage.prompts_with(f"seen {user}>")
    assert Exchange(prompt, []).images == digests(*shots)
    assert re.search(r"old:\s*\[Image 1\]\s*new:\s*\[Image 2\]\s*\[Image 3\]", prompt["text"])


async def test_a_picture_that_cannot_be_fetched_is_told_to_the_person_and_the_agent(stage):
    _, chat = stage.newcomer()
    await chat.say(Picture(picture(), gone=True), Picture(picture(seed=1)), "<<say one is missing>>")
    assert "[Image 1]" in (await chat.next()).text
    assert (await chat.next()).text == "one is missing"
    [prompt] = stage.prompts_with("one is missing")
    assert Exchange(prompt, []).images == digests(picture(seed=1))
    assert re.search(r"^\[Image 1\] [^/]", prompt["text"], re.MULTILINE)


async def test_a_file_reaches_the_agent_whole(stage):
    (_, chat), report = stage.newcomer(), b"%PDF-1.7\n" + bytes(range(256)) * 999
    await stage.recorded(chat.send_file("季度 plan.pdf", report))
    await chat.say("<<say read it>>")
    assert (await chat.next()).text == "read it"
    [prompt] = stage.prompts_with("read it")
    copy = Exchange(prompt, []).copy_of("[File 1]")
    assert (copy.read_bytes(), copy.suffix) == (report, ".pdf")


async def test_a_long_answer_is_split_with_nothing_lost(stage):
    _, chat = stage.newcomer()
    lines = [f"第{number:03}行" + "长" * 95 for number in range(120)]
    await chat.say("<<say {}>>".format("\n\n".join([*lines[:60], "```", *lines[60:], "```", "the end"])))
    pieces = [(await chat.next()).text]
    while "the end" not in pieces[-1]:
        pieces.append((await chat.next()).text)
    assert len(pieces) > 1
    assert re.findall(r"第\d+行长+", "\n".join(pieces)) == lines
    assert all(piece.count("```") % 2 == 0 for piece in pieces)


async def test_files_and_pictures_go_back(stage):
    _, chat = stage.newcomer()
    await chat.say("<<write 报告.txt figures>><<say here\n[FILE: 报告.txt]>><<image>>")
    shown = {message.kind: message for message in [await chat.next() for _ in range(3)]}
    assert shown["text"].text == "here"
    assert (shown["file"].name, shown["file"].data) == ("报告.txt", b"figures")
    assert shown["picture"].data == PIXEL_PNG


@pytest.mark.parametrize(("word", "outcome", "in_group"), [("同意", "once", False), ("/deny", "reject", True)])
async def test_a_word_settles_a_request_for_permission(stage, word, outcome, in_group):
    _, chat = stage.newcomer(in_group=in_group)
    await chat.say("<<ask deploy>>")
    assert "deploy" in (await chat.next()).text
    await chat.say(word)
    while "deploy: " not in (answer := (await chat.next()).text):
        pass  # The word is confirmed in a message, on a platform with no reactions.
    assert f"deploy: {outcome}" in answer


async def test_an_answer_that_is_too_late_to_be_a_reply_still_arrives(stage):
    _, chat = stage.newcomer()
    await chat.say("<<hold late>><<say worth the wait>>")
    await stage.agent.wait("held", name="late")
    stage.platform.expire_replies()
    stage.agent.release("late")
    assert (await chat.next()).text == "worth the wait"


@pytest.mark.parametrize("in_group", [False, True])
async def test_a_script_can_write_to_someone_unasked(stage, in_group):
    user, chat = stage.newcomer(in_group=in_group)
    await chat.say("<<say hello>>")
    await chat.next()
    to = ("--group", stage.platform.group_id) if in_group else ("--user", user)
    result = await stage.bridge.cli("send", *to, "the build is green")
    assert result.code == 0, result.stderr
    assert (await chat.next()).text == "the build is green"


async def test_a_stranger_gets_a_pairing_code_and_nothing_is_downloaded(stage):
    chat, before = stage.platform.chat("stranger"), stage.platform.downloads
    await chat.say("let me in", Picture(picture()))
    code = re.search(r"pairing code (\w+)", (await chat.next()).text)[1]
    assert (stage.platform.downloads, stage.prompts_with("let me in")) == (before, [])
    assert (await stage.bridge.cli("pairing", "approve", code)).code == 0
    assert "You can use" in (await chat.next()).text
    await chat.say("<<say welcome>>")
    assert (await chat.next()).text == "welcome"


async def test_the_log_holds_no_secret_and_nothing_that_people_wrote(stage):
    _, chat = stage.newcomer()
    await chat.say("salary of Lin", Picture(picture()), "<<say it is confidential>>")
    await chat.next()
    log = "\n".join(stage.bridge.output)
    assert stage.bridge.events("api.called")
    assert [text for text in ("salary", "confidential", *stage.platform.secrets()) if text in log] == []
