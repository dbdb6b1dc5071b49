"""All that an agent has to say reaches the chat, on both back ends."""

import base64
import json

import pytest_asyncio

from adapters.dingtalk.simulator import Simulator
from tests.support.bridge import Bridge, shares_bridge
from tests.support.people import Person
from tests.support.pictures import picture
from tests.support.scripted_daemon import ScriptedDaemon

pytestmark = shares_bridge
FINDINGS = " ".join(f"Finding {number} matters." for number in range(150))


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["acp", "daemon"])
async def either(request):
    """A bridge whose `agent` is the scripted agent or the scripted daemon."""
    async with Simulator() as simulator:
        bridge = Bridge(simulator, {"channels": {"team": {"instructions": "Be kind."}}})
        async with ScriptedDaemon(bridge.workspace) as daemon:
            if request.param == "daemon":
                bridge.configure({"agents": {"main": daemon.agent_config}})
                bridge.agent = daemon
            try:
                yield await bridge.start()
            finally:
                await bridge.close()


async def said(chat, script, count=1):
    await chat.text(script)
    return [await chat.next_message() for _ in range(count)]


def block(**fields):
    return f"<<block {json.dumps(fields)}>>"


async def test_findings_before_a_last_tool_call_are_sent_and_narration_is_not(either):
    script = f"<<say Let me look.>><<tool ls>><<say {FINDINGS}>><<tool cat>><<say That is all.>>"
    [message] = await said(Person(either).chat, script)
    assert message.text == f"{FINDINGS}\n\nThat is all."


async def test_the_result_of_background_work_is_a_turn_that_can_be_traced(either):
    chat = Person(either).chat
    [started] = await said(chat, "<<tool agent>><<say Started.>><<background found>><<say The cause.>>")
    either.agent.release("found")
    assert (started.text, (await chat.next_message()).text) == ("Started.", "The cause.")
    turn = (await either.wait_log("turn.unprompted"))["turn"]
    trace = (await either.cli("trace", turn, "--json")).json()
    assert (trace["state"], trace["timeline"][-1]["event"]) == ("answered", "reply.sent")


async def test_stop_ends_work_in_the_background(either):
    chat = Person(either).chat
    await said(chat, "<<tool agent>><<say Started.>><<background never>><<say Too late.>>")
    assert (await said(chat, "/stop"))[0].text == "Stopped the work in the background."


async def test_a_failed_turn_sends_what_it_had_found(either):
    text, notice = await said(Person(either).chat, f"<<say {FINDINGS}>><<tool cat>><<say Now I>><<error broke>>", 2)
    assert (text.text, "reported an error" in notice.text) == (FINDINGS, True)


async def test_separate_messages_stay_apart_and_lose_their_thoughts(either):
    script = "<<message a <think>Hm.</think>Checking.>><<message b <think>So.</think>## Res>><<message b ult>>"
    assert (await said(Person(either).chat, script))[0].text == "Checking.\n\n## Result"


async def test_local_links_become_files_or_paths_or_a_reason(either):
    folder = either.workspace
    (folder / "chart.png").write_bytes(picture(seed=3))
    (folder / "fix.diff").write_text("+fix")
    script = f"<<say ![sales](file://{folder}/chart.png) [patch](fix.diff) [it]({folder}/pay.py:3) ![](../x.png)>>"
    text, image, patch, notice = await said(Person(either).chat, script, 4)
    assert text.text == "sales patch it (`pay.py:3`) `x.png`"
    assert (image.upload.data, patch.upload.data) == (picture(seed=3), b"+fix")
    assert "x.png" in notice.text and "outside the" in notice.text


async def test_resources_and_sounds_are_delivered_or_announced(either):
    (either.workspace / "linked.pdf").write_bytes(b"%PDF")
    script = [
        block(type="resource", resource={"uri": "file:///elsewhere/notes.txt", "text": "the notes"}),
        block(type="resource_link", name="linked.pdf", uri=f"file://{either.workspace}/linked.pdf"),
        block(type="resource_link", name="Report", uri="https://example.com/report"),
        block(type="audio", mimeType="audio/wav", data=base64.b64encode(b"RIFF").decode()),
        block(type="resource_link", name="row", uri="db://rows/1"),
        "<<say Here. [FILE: linked.pdf]>>",
    ]
    text, *files, notice = await said(Person(either).chat, "".join(script), 5)
    assert "https://example.com/report" in text.text
    sent = [(file.file_name, file.upload.data) for file in files]
    assert sent == [("notes.txt", b"the notes"), ("linked.pdf", b"%PDF"), ("file-3.wav", b"RIFF")]
    assert "row was not sent" in notice.text


async def test_a_refusal_with_text_is_shown_as_a_refusal(either):
    text, notice = await said(Person(either).chat, "<<say I will not.>><<stop refusal>>", 2)
    assert (text.text, "declined" in notice.text) == ("I will not.", True)


async def test_a_new_session_is_briefed_once(either):
    chat = Person(either, in_group=True).chat
    await said(chat, "<<say one>>")
    await said(chat, "<<say two>>")
    first, second = (prompt.get("context", "") + prompt["text"] for prompt in either.agent.prompts[-2:])
    for fact in ("DingTalk", "group chat", "person", "Local time", "phone", str(either.workspace), "[FILE:", "Be kind"):
        assert fact in first
    assert ("send_file" in first, "phone" in second) == (not isinstance(either.agent, ScriptedDaemon), False)


async def test_status_names_the_step(either):
    chat = Person(either).chat
    await chat.text(f"<<plan Read {either.workspace}/pay.py>><<hold step>><<say done>>")
    for _ in range(10):
        if "(now: " in (status := (await said(chat, "/status"))[0].text):
            break
    assert "(now: Read pay.py)" in status
    either.agent.release("step")
    assert (await chat.next_message()).text == "done"
