"""A quote brings what it refers to, and nothing from another chat."""

import time
from dataclasses import replace

import pytest

from bridge.channel.prompts.quoted_replies import Span, meant_among
from bridge.model import Attachment, AttachmentError, Chat, Excerpt, Problem, Reply, Trigger
from bridge.records import Message
from bridge.store.quotes import SentReply
from tests.support.core import CHANNEL, GROUP, PICTURE, until
from tests.support.pictures import picture

OTHER_GROUP = Chat("other", is_group=True)


@pytest.fixture
async def rig(start_core):
    """Each reply's receipt is its text."""
    rig = await start_core(channel={"merge_window": 0})
    send = rig.channel.send

    async def send_with_receipt(reply):
        await send(reply)
        return reply.text

    rig.channel.send = send_with_receipt
    return rig


async def exchange(rig, *parts, answer="ok", **options):
    """The prompt, and all that the chat was then told."""
    _, sent = await rig.working_on(*parts, **options)
    sent.answer(answer)
    return sent.prompt, await rig.unread()


def of_reply(receipt, *parts):
    return Excerpt("own_reply", parts=parts, receipt=receipt)


@pytest.mark.parametrize("given", [(), ("a loose cable",)], ids=["bare", "with its text"])
async def test_a_colleague_who_quotes_an_answer_gets_its_question_and_pictures(rig, given):
    await exchange(rig, "what broke?", PICTURE, answer="a loose cable", chat=GROUP)
    prompt, told = await exchange(rig, "sure?", by="bob", chat=GROUP, quote=of_reply("a loose cable", *given))
    assert (
        "sure?\n\n[Quoted from your earlier reply]\n> a loose cable\n> (That was in answer to:)\n"
        '> [From "ann"]\n> > what broke? [Image 1]'
    ) in prompt.text
    assert ([image.path.read_bytes() for image in prompt.images], told) == ([picture()], ["ok"])


async def test_quoted_pictures_stay_with_the_quoting_conversation_and_can_be_quoted_on(rig):
    await exchange(rig, "what broke?", PICTURE, answer="a cable", chat=GROUP)
    await exchange(rig, "sure?", answer="quite", by="bob", chat=GROUP, quote=of_reply("a cable"))
    assert await rig.core.deletion.delete(1)

    rig.agent.resumes = True
    for words, options in (("/retry", {}), ("and now?", {}), ("why?", {"by": "cy", "quote": of_reply("quite")})):
        prompt, told = await exchange(rig, words, **{"by": "bob", "chat": GROUP, **options})
        assert ([image.path.read_bytes() for image in prompt.images], told) == ([picture()], ["ok"])
        assert prompt.text.count("what broke?") == (words != "and now?")


async def test_ones_own_last_answer_brings_no_second_copy_but_an_older_one_does(rig):
    await exchange(rig, "what broke?", PICTURE, answer="a cable")
    counts = [len((await exchange(rig, "sure?", quote=of_reply("a cable")))[0].images) for _ in range(2)]
    assert counts == [0, 1]


@pytest.mark.parametrize("kind", ["own_reply", "quote"])
@pytest.mark.parametrize(("first", "second"), [(GROUP, OTHER_GROUP), (None, GROUP), (GROUP, None), (None, None)])
async def test_nothing_is_found_in_another_chat_and_both_sides_are_told(rig, kind, first, second):
    asked = rig.envelope("the secret plan", PICTURE, chat=first)
    await rig.channel.receive(asked)
    (await rig.agent.next_prompt()).answer("secret answer")
    await rig.unread()
    receipt = asked.message_id if kind == "quote" else "secret answer"
    quote = Excerpt(kind, receipt=receipt, sent_at=time.time())
    prompt, (notice, _) = await exchange(rig, "what?", by="bob", chat=second, quote=quote)
    assert ("secret" in prompt.text, prompt.images) == (False, ())
    assert "> (content unavailable) (sent at 20" in prompt.text
    assert "quoted or forwarded content is unavailable" in notice


async def test_a_request_passed_to_an_admin_does_not_bring_its_chat_along(rig):
    intake, sent = await rig.working_on("the secret plan", PICTURE)
    sent.answer("ok")
    passed = Reply("r", Chat(""), rig.envelope(by="boss").sender, {}, "notice", "decide", turn_id=intake.turn_id)
    await rig.core.delivery.post(CHANNEL, intake.conversation_id, [passed])
    await rig.unread()
    prompt, _ = await exchange(rig, "what is it?", by="boss", quote=of_reply("decide"))
    assert ("> decide" in prompt.text, "secret" in prompt.text, prompt.images) == (True, False, ())


@pytest.mark.parametrize("opened", [GROUP, Chat("")], ids=["group", "a DM that we opened"])
async def test_the_answer_of_a_hook_brings_its_prompt_and_data(rig, opened):
    data, trigger = Excerpt("data", parts=("exit code 7",)), Trigger("hook", "Hook ci")
    _, [answer] = await exchange(rig, "Explain this failure.", data, answer="a typo", chat=opened, trigger=trigger)
    chat = opened if opened.id else None
    await exchange(rig, "something else", chat=chat)
    prompt, _ = await exchange(rig, "fix it", chat=chat, quote=of_reply(answer))
    assert all(words in prompt.text for words in ('[From "Hook ci"]', "Explain this failure.", "exit code 7"))
    stranger, _ = await exchange(rig, "fix it", by="bob", quote=of_reply(answer))
    assert "typo" not in stranger.text


async def test_a_message_quoted_by_id_is_found_even_while_it_downloads(rig):
    rig.channel.fetching.hold()
    asked = rig.envelope("look", PICTURE, chat=GROUP)
    await rig.channel.receive(asked)
    await rig.say("and this?", by="bob", chat=GROUP, quote=Excerpt("quote", receipt=asked.message_id))
    await until(lambda: rig.agent.opening.calls == 2)
    rig.channel.fetching.release()
    prompts = [(await rig.agent.next_prompt()).prompt for _ in range(2)]
    [prompt] = [each for each in prompts if "and this?" in each.text]
    assert '[Quoted message "ann"]\n> look [Image 1]' in prompt.text
    assert prompt.images[0].path.read_bytes() == picture()


@pytest.mark.parametrize(("chat", "found"), [(GROUP, 1), (OTHER_GROUP, 0)])
async def test_a_file_quoted_by_id_is_found_in_its_own_chat(rig, chat, found):
    await exchange(rig, "keep", Attachment("file", {"code": "c", "id": "7"}, "a.png"), chat=GROUP)
    rig.channel.fetching.error = AttachmentError(Problem.NOT_PROVIDED)
    quote = Excerpt("quote", parts=(Attachment("file", {"id": "7"}, "a.png"),))
    prompt, told = await exchange(rig, "read it", by="bob", chat=chat, quote=quote)
    assert (len(prompt.images), len(told)) == (found, 2 - found)
    assert ('did not provide it ("a.png")' in prompt.text) == (not found)


async def test_people_who_are_mentioned_are_named_as_this_chat_knows_them(rig):
    for chat, person, name in ((GROUP, "u1", "Wu"), (OTHER_GROUP, "u2", "Zhao")):
        envelope = rig.envelope("hello", by=person, chat=chat)
        await rig.channel.receive(replace(envelope, sender=replace(envelope.sender, name=name)))
        (await rig.agent.next_prompt()).answer("ok")
    prompt, _ = await exchange(rig, "ask them", chat=GROUP, mentions=("u1", "u2", "[From] Lin"))
    assert prompt.text.endswith('ask them\n(Also mentioned: "Wu", "u2", "［From］ Lin")')


def sent(text, at, turn, kind="answer"):
    return SentReply(Reply(text, GROUP, None, {}, kind, text, turn_id=turn), "", at)


@pytest.mark.parametrize(
    ("others", "words", "lag", "meant"),
    [
        ([sent("Request 1 approved.", 99.9, 1, "notice"), sent("hello", 100.1, None, "notice")], (), 0.1, ["plan A"]),
        ([sent("part two", 100.2, 1)], (), 0.1, ["plan A", "part two"]),
        ([sent("plan B", 101, 2), sent("plan C", 99, 3)], (), 0.1, ["plan A"]),
        ([sent("other", 100.1, 2)], (), 0.1, []),
        ([sent("other", 100.1, 2)], ("**plan** A",), 0.1, ["plan A"]),
        ([], ("never said",), 0.1, []),
        ([sent("plan B", 104, 2)], (), 5, []),
        ([sent("plan B", 107, 2)], (), 5, ["plan A"]),
    ],
)
def test_a_reply_is_found_by_its_time_only_where_no_other_turns_could_be_meant(rig, others, words, lag, meant):
    quote = Excerpt("own_reply", parts=words, sent_at=100)
    span = Span.of(quote, Message(1, replace(rig.envelope(), created_at=200), 200 + lag))
    assert [each.reply.text for each in meant_among([sent("plan A", 100.05, 1), *others], quote, span)] == meant
