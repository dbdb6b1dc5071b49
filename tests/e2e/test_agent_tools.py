"""`send_file` and `send_message`, called over MCP by the scripted agent."""

import json

from bridge.channel.agent_tools import SENDS_PER_TURN
from tests.support.bridge import shares_bridge
from tests.support.people import Person

pytestmark = shares_bridge


def call(tool, **arguments):
    return f"<<mcp {tool} {json.dumps(arguments)}>>"


async def run(bridge, script, count):
    """The chat's next messages, and the results that the agent got."""
    chat, before = Person(bridge).chat, len(bridge.agent.records("tool_result"))
    await chat.text(script)
    messages = [await chat.next_message() for _ in range(count)]
    return messages, [(each["is_error"], each["text"]) for each in bridge.agent.records("tool_result")[before:]]


async def test_they_reach_their_own_chat_at_once_and_a_marker_does_not_repeat_the_file(shared_bridge):
    other = Person(shared_bridge).chat
    await other.text("<<hold other>><<say theirs>>")
    await shared_bridge.agent.wait("held", name="other")
    script = f"<<write a.txt A>>{call('send_message', text='Half')}{call('send_file', path='a.txt')}"
    messages, results = await run(shared_bridge, f"{script}<<say Done\n[FILE: a.txt]\n[FILE: none.txt]>>", 4)
    assert (messages[0].text, messages[1].upload.data, messages[2].text) == ("Half", b"A", "Done")
    assert ("none.txt" in messages[3].text, results) == (True, [(False, "Delivered to the chat.")] * 2)
    shared_bridge.agent.release("other")
    assert (await other.next_message()).text == "theirs"


async def test_a_message_brings_its_files_and_the_agent_hears_of_one_that_failed(shared_bridge):
    script = f"<<write b.csv B>>{call('send_message', text='[table](b.csv) [lost](lost.csv)')}<<say Done>>"
    (text, file, notice, last), [(_, result)] = await run(shared_bridge, script, 4)
    assert (text.text, file.upload.data, last.text) == ("table lost", b"B", "Done")
    assert "lost.csv was not sent" in notice.text and "lost.csv was not sent" in result


async def test_a_refused_file_gives_its_reason_and_the_turn_does_not_end_in_silence(shared_bridge):
    [notice], [(is_error, result)] = await run(shared_bridge, f"{call('send_file', path='../x')}<<empty>>", 1)
    assert is_error and "outside the" in result and "gave no answer" in notice.text


async def test_a_message_that_the_platform_refuses_is_an_error(shared_bridge):
    shared_bridge.dingtalk.switches.forbidden_words = ("unspeakable",)
    _, [(is_error, result)] = await run(shared_bridge, f"{call('send_message', text='unspeakable')}<<say Done>>", 2)
    assert is_error and "refused" in result


async def test_a_turn_may_send_only_so_often(shared_bridge):
    script = call("send_message", text="again") * (SENDS_PER_TURN + 1)
    messages, results = await run(shared_bridge, f"{script}<<say Done>>", SENDS_PER_TURN + 1)
    assert (messages[-1].text, [is_error for is_error, _ in results]) == ("Done", [False] * SENDS_PER_TURN + [True])


async def test_a_turn_with_no_answer_still_sends_the_file_that_it_named(shared_bridge):
    (file, notice), _ = await run(shared_bridge, "<<write c.txt C>><<say [FILE: c.txt]>><<tool ls>><<error broke>>", 2)
    assert (file.upload.data, "reported an error" in notice.text) == (b"C", True)
