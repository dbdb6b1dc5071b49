"""What reaches the chat of an agent's output."""

import pytest

from tests.support.bridge import shares_bridge
from tests.support.people import Person
from tests.support.pictures import picture
from tests.support.scripted_agent import PIXEL_PNG, big_answer

pytestmark = shares_bridge
BRIDGE_CONFIG = {"channels": {"team": {"retry_delay": 0.01}}}


async def answer_to(bridge, script, count=1, **person):
    chat = Person(bridge, **person).chat
    await chat.text(script)
    return [await chat.next_message() for _ in range(count)]


async def test_the_answer_is_the_final_message_alone(shared_bridge):
    script = "<<think hmm>><<say Let me look.>><<tool ls>><<subagent busy>><<stream The |answer>>"
    [message] = await answer_to(shared_bridge, script)
    assert (message.kind, message.text) == ("markdown", "The answer")


async def test_words_before_a_closing_tool_call_are_not_lost(shared_bridge):
    [message] = await answer_to(shared_bridge, "<<say All done.>><<plan tick it off>>")
    assert message.text == "All done."


async def test_a_marker_split_over_chunks_sends_one_picture_and_a_fenced_one_stays_text(shared_bridge):
    chart = shared_bridge.workspace / "my chart.png"
    chart.write_bytes(picture(seed=7))
    script = f"<<stream Here:\n[IMA|GE:  {chart.parent}|/my chart.png]\n```\n[IMAGE: example.png]\n```>>"
    text, image = await answer_to(shared_bridge, script, 2)
    assert "[IMAGE: example.png]" in text.text
    assert "my chart" not in text.text
    assert image.upload.data == picture(seed=7)


async def test_a_file_arrives_under_its_name_with_no_server_path(shared_bridge):
    (shared_bridge.workspace / "报告.pdf").write_bytes(b"%PDF-1.4 report")
    [file] = await answer_to(shared_bridge, f"<<say [FILE: {shared_bridge.workspace}/报告.pdf]>>")
    assert (file.kind, file.file_name, file.upload.data) == ("file", "报告.pdf", b"%PDF-1.4 report")


async def test_image_output_reaches_the_chat(shared_bridge):
    _, image = await answer_to(shared_bridge, "<<image>><<say drawn>>", 2)
    assert image.upload.data == PIXEL_PNG


@pytest.mark.parametrize("path", ["../config.toml", "link.txt", ".env", ".dingbridge/c999/theirs.png", "missing.txt"])
async def test_a_file_that_may_not_be_sent_is_refused_in_words(shared_bridge, path):
    workspace = shared_bridge.workspace
    (workspace / ".dingbridge/c999").mkdir(parents=True, exist_ok=True)
    for name in (".env", ".dingbridge/c999/theirs.png"):
        (workspace / name).write_text("private")
    if not (workspace / "link.txt").is_symlink():
        (workspace / "link.txt").symlink_to(shared_bridge.config_path)
    [notice] = await answer_to(shared_bridge, f"<<say [FILE: {workspace}/{path}]>>")
    assert (notice.kind, "was not sent" in notice.text) == ("text", True)
    assert str(workspace) not in notice.text


async def test_a_long_answer_arrives_whole_and_in_order(shared_bridge):
    pieces = await answer_to(shared_bridge, "<<big 400 100>>", 12)
    assert "".join(piece.text for piece in pieces).replace("\n", "").replace(" ", "") == "".join(
        big_answer(400, 100).split()
    )


async def test_a_huge_answer_becomes_a_summary_and_a_file(shared_bridge):
    summary, file = await answer_to(shared_bridge, "<<big 2000 100>>", 2)
    assert summary.text.endswith("all of it is in the file.")
    assert file.file_name.endswith(".md")
    assert file.upload.data.decode() == big_answer(2000, 100).strip()


async def test_an_answer_refused_for_good_is_owned_up_to_and_frees_the_queue(shared_bridge):
    shared_bridge.dingtalk.switches.forbidden_words = ("unspeakable",)
    chat = Person(shared_bridge).chat
    await chat.text("<<say unspeakable>>")
    assert "refused part of the answer" in (await chat.next_message()).text
    await chat.text("<<say next>>")
    assert (await chat.next_message()).text == "next"
    status = (await shared_bridge.cli("channel", "status", "--json")).json()
    assert status["channels"]["team"]["undeliverable"] == 1


async def test_a_file_named_before_a_last_tool_call_is_still_sent(shared_bridge):
    (shared_bridge.workspace / "early.pdf").write_bytes(b"%PDF")
    text, file = await answer_to(
        shared_bridge, "<<say Here.\n[FILE: early.pdf]>><<plan done>><<say Anything else?>>", 2
    )
    assert (text.text, file.file_name) == ("Here.\n\nAnything else?", "early.pdf")


async def test_a_file_that_keeps_failing_is_owned_up_to_and_lets_the_chat_go_on(shared_bridge):
    dingtalk, chat = shared_bridge.dingtalk, Person(shared_bridge).chat
    (shared_bridge.workspace / "stuck.pdf").write_bytes(b"%PDF")
    dingtalk.fail("upload", None)
    await chat.text("<<say [FILE: stuck.pdf]>>")
    assert "could not be sent yet" in (await chat.next_message()).text
    await chat.text("<<say next>>")
    assert (await chat.next_message()).text == "next"
    dingtalk.heal()
    assert (await chat.next_message()).file_name == "stuck.pdf"
