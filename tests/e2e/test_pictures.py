"""Every picture reaches the agent in its place, or both the sender and the model are told which did not."""

import asyncio
import itertools
import re
from pathlib import Path

import pytest

from tests.support.bridge import shares_bridge
from tests.support.people import Person, digests
from tests.support.pictures import HEIC, noise, picture

BRIDGE_CONFIG = {"channels": {"team": {"merge_window": 0}}}
FIVE = [noise(format, 200, 150, seed=seed) for seed, format in enumerate(["PNG", "JPEG", "WEBP", "PNG", "JPEG"])]
ONE, TWO, THREE = FIVE[:3]


def downloads_of(dingtalk, files):
    return [download for download in dingtalk.downloads if download.file in files]


@pytest.fixture
def person(shared_bridge):
    return Person(shared_bridge)


@shares_bridge
@pytest.mark.parametrize("in_group", [False, True], ids=["direct", "group"])
async def test_five_pictures_arrive_in_order_although_the_first_is_served_last(shared_bridge, in_group):
    dingtalk, person = shared_bridge.dingtalk, Person(shared_bridge, in_group=in_group)
    files = [dingtalk.host(content) for content in FIVE]
    files[0].gate = asyncio.Event()
    sent = await person.chat.rich_text("old:", files[0], "new:", *files[1:], "what changed?")
    await dingtalk.until(lambda: sum(download.complete for download in downloads_of(dingtalk, files)) == 4)
    await dingtalk.acked(sent)
    assert person.unseen_prompts == []
    files[0].gate.set()

    exchange = await person.answered()
    assert exchange.prompt["blocks"] == ["image"] * 5 + ["text"]
    assert exchange.images == digests(*FIVE)
    assert exchange.mime_types == ["image/png", "image/jpeg", "image/webp", "image/png", "image/jpeg"]
    assert exchange.words == "old: [Image 1] new: [Image 2] [Image 3] [Image 4] [Image 5] what changed?"

    # Replies keep their order, so a second copy of the answer would come before this one.
    await person.chat.text("<<say the end>>")
    await person.answered()
    answer, last = person.chat.messages
    assert (answer.via, "Got 5 images" in answer.text, "the end" in last.text) == ("webhook", True, True)
    assert [ack.code for ack in sent.acks] == [200]
    assert len(downloads_of(dingtalk, files)) == 5
    assert (dingtalk.violations, shared_bridge.events("task.failed")) == ([], [])


@shares_bridge
async def test_words_on_both_sides_of_a_picture_arrive_with_it(person):
    await person.chat.rich_text("why red?", "\n", ONE, "and here")
    exchange = await person.answered()
    assert (exchange.words, exchange.images) == ("why red?\n[Image 1] and here", digests(ONE))


@shares_bridge
async def test_the_same_picture_twice_arrives_twice(shared_bridge, person):
    file = shared_bridge.dingtalk.host(ONE)
    await person.chat.rich_text(file, file)
    assert (await person.answered()).images == digests(ONE, ONE)


@shares_bridge
async def test_the_download_code_is_preferred_and_the_picture_code_is_the_fallback(shared_bridge, person):
    dingtalk = shared_bridge.dingtalk
    file = dingtalk.host(ONE)
    for codes in (
        {"downloadCode": file.code, "pictureDownloadCode": file.picture_code},
        {"pictureDownloadCode": file.code},
        {"downloadCode": "expired", "pictureDownloadCode": file.code},
    ):
        await person.chat.rich_text("look", {"type": "picture", **codes})
        exchange = await person.answered()
        assert (exchange.images, exchange.notices) == (digests(ONE), [])
    assert file.picture_code not in [call.body["downloadCode"] for call in dingtalk.calls_to("download")]


@shares_bridge
async def test_a_lone_picture_makes_a_turn(person):
    await person.chat.picture(ONE)
    exchange = await person.answered()
    assert (exchange.words, exchange.images) == ("[Image 1]", digests(ONE))
    assert exchange.copy_of("[Image 1]").read_bytes() == ONE


@shares_bridge
@pytest.mark.parametrize("label", ["application/octet-stream", "image/png", "IMAGE/JPG; charset=binary"])
async def test_the_type_comes_from_the_bytes_whatever_the_label(shared_bridge, person, label):
    await person.chat.rich_text(*(shared_bridge.dingtalk.host(each, content_type=label) for each in FIVE[:3]))
    exchange = await person.answered()
    assert exchange.mime_types == ["image/png", "image/jpeg", "image/webp"]
    assert [exchange.copy_of(marker).suffix for marker in exchange.addresses] == [".png", ".jpg", ".webp"]


@shares_bridge
async def test_a_signed_url_is_fetched_untouched_at_the_first_try(shared_bridge, person):
    file = shared_bridge.dingtalk.host(ONE)
    await person.chat.picture(file)
    await person.answered()
    assert [download.status for download in downloads_of(shared_bridge.dingtalk, [file])] == [200]


@shares_bridge
async def test_failed_and_cut_downloads_are_tried_again(shared_bridge, person):
    faults = ([503], ["cut"], [403])
    files = [shared_bridge.dingtalk.host(each, faults=list(fault)) for each, fault in zip(FIVE, faults, strict=False)]
    await person.chat.rich_text(*files)
    exchange = await person.answered()
    assert (exchange.images, exchange.notices) == (digests(ONE, TWO, THREE), [])


@shares_bridge
@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ({"expired": True}, "its download link has expired"),
        ({"always": "html"}, "it is not a picture that can be read"),
        ({"always": "truncate"}, "it is incomplete or damaged"),
    ],
    ids=["expired", "error page", "truncated"],
)
async def test_a_picture_that_fails_keeps_its_number_and_both_sides_are_told(shared_bridge, person, behaviour, reason):
    await person.chat.rich_text("compare", ONE, shared_bridge.dingtalk.host(TWO, **behaviour), THREE)
    exchange = await person.answered()
    assert exchange.images == digests(ONE, THREE)
    assert exchange.words.startswith("compare [Image 1] [Image 2] [Image 3]\n")
    assert f"[Image 2] Not available: {reason}" in exchange.text
    assert exchange.copy_of("[Image 3]").read_bytes() == THREE
    [notice] = exchange.notices
    assert re.findall(r"Image \d", notice) == ["Image 2"]
    assert reason in notice


@shares_bridge
async def test_no_turn_runs_when_nothing_usable_is_left(shared_bridge, person):
    await person.chat.picture(shared_bridge.dingtalk.host(ONE, expired=True))
    assert "its download link has expired" in await person.told()


@shares_bridge
async def test_other_formats_are_converted_for_the_model_and_the_originals_kept(person):
    originals = [HEIC.read_bytes(), picture("GIF"), picture("BMP"), picture("TIFF")]
    await person.chat.rich_text(*originals)
    exchange = await person.answered()
    assert len(exchange.images) == 4
    assert set(exchange.mime_types) <= {"image/png", "image/jpeg", "image/webp"}
    assert [exchange.copy_of(marker).read_bytes() for marker in exchange.addresses] == originals


@shares_bridge
@pytest.mark.parametrize("content", [b"\xff\x0a" + bytes(99), b'<?xml version="1.0"?>\n<svg/>'], ids=["jxl", "svg"])
async def test_a_picture_that_cannot_be_decoded_is_passed_on_as_a_file(person, content):
    await person.chat.picture(content)
    exchange = await person.answered()
    address = re.search(r"\[Image 1\] Not available: .* as a file \((/.+)\)", exchange.text)[1]
    assert (exchange.images, Path(address).read_bytes()) == ([], content)
    [notice] = exchange.notices
    assert ("passed on as a file" in notice, "again" in notice) == (True, False)


@shares_bridge
async def test_words_do_not_overtake_a_picture_that_is_still_downloading(shared_bridge, person):
    dingtalk = shared_bridge.dingtalk
    file = dingtalk.host(ONE, gate=asyncio.Event())
    await dingtalk.acked(await person.chat.rich_text("first", file))
    await dingtalk.acked(await person.chat.text("second <<say done>>"))
    file.gate.set()
    await dingtalk.until(lambda: any("done" in message.text for message in person.chat.messages))
    assert re.findall("first|second", " ".join(prompt["text"] for prompt in person.unseen_prompts)) == [
        "first",
        "second",
    ]


@shares_bridge
async def test_twelve_chats_sending_five_pictures_at_once_lose_none(shared_bridge):
    dingtalk = shared_bridge.dingtalk
    assert dingtalk.switches.qps == 20
    people = [Person(shared_bridge) for _ in range(12)]
    albums = [[picture(seed=number * 5 + place) for place in range(5)] for number in range(12)]
    for number, (person, album) in enumerate(zip(people, albums, strict=True)):
        await person.chat.rich_text(f"album {number}", *album)
    for person in people:
        assert "Got 5 images" in (await person.chat.next_message()).text
    received = {int(prompt["text"].split()[1]): prompt["images"] for prompt in people[0].unseen_prompts}
    assert [[image["sha256"] for image in received[number]] for number in range(12)] == [
        digests(*album) for album in albums
    ]


async def test_a_download_that_never_answers_is_given_up_and_named(start_bridge, dingtalk):
    bridge = await start_bridge({"limits": {"download_stall": 1}})
    person = Person(bridge)
    await person.chat.rich_text("three", ONE, dingtalk.host(TWO, always="hang"), THREE)
    exchange = await person.answered()
    assert exchange.images == digests(ONE, THREE)
    assert "[Image 2] Not available: the download timed out" in exchange.text
    assert "Image 2" in exchange.notices[0]
    assert "127.0.0.1" in str(await bridge.wait_log("media.failed"))
    assert "Signature" not in "".join(bridge.output)


async def test_a_concurrency_of_one_downloads_strictly_in_turn(start_bridge, dingtalk):
    person = Person(await start_bridge({"channels": {"team": {"download_concurrency": 1}}}))
    files = [dingtalk.host(each, first_byte=0.1 if each is ONE else 0.02) for each in FIVE]
    await person.chat.rich_text("five", *files)
    assert (await person.answered()).images == digests(*FIVE)
    assert [download.file for download in dingtalk.downloads] == files
    assert all(before.finished_at <= after.started_at for before, after in itertools.pairwise(dingtalk.downloads))
