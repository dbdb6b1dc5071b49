"""What people meet on Feishu, through the real bridge."""

import asyncio
import re
import time

from tests.support.bridge import shares_bridge
from tests.support.feishu.chat import ROBOT, mention
from tests.support.people import Exchange, digests
from tests.support.pictures import picture

CHANNEL = {"merge_window": 1, "reaction_delay": 0.05}
SHOTS = [picture(seed=seed) for seed in range(3)]
TABLE = "| a | b |\n| --- | --- |\n| x{0} | y{0} |\n"

pytestmark = shares_bridge


async def answered(stage, chat):
    await chat.next_message()
    return Exchange(stage.agent.prompts[-1], [])


async def test_a_post_with_a_picture_and_no_words_is_a_turn(stage):
    await (chat := stage.person()).post(stage.feishu.image(SHOTS[0]))
    assert (await answered(stage, chat)).images == digests(SHOTS[0])


async def test_pictures_sent_in_a_row_make_one_turn(stage):
    chat = stage.person()
    for shot in SHOTS:
        await chat.image(stage.feishu.image(shot))
        await asyncio.sleep(0.33)
    assert (await answered(stage, chat)).images == digests(*SHOTS)


async def test_a_strangers_message_costs_only_the_reply_with_the_pairing_code(stage):
    feishu = stage.feishu
    for chat in (feishu.dm("stranger"), feishu.group("oc_elsewhere", "visitor")):
        quoted, before = chat.earlier("text", {"text": "earlier"}), len(feishu.calls)
        await feishu.acked(await chat.text("let me in", parent_id=quoted.id))
        await feishu.acked(await chat.send("merge_forward", {}, children=[quoted]))
        assert "code" in (await chat.next_message()).text
        assert [call for call in feishu.calls[before:] if call not in ("token", "react", "unreact")] == ["reply"]


async def test_a_quoted_picture_is_downloaded_through_the_message_that_holds_it(stage):
    chat = stage.feishu.group("oc_team", user := stage.newcomer()[0])
    quoted = chat.earlier("image", {"image_key": stage.feishu.image(SHOTS[0]).key})
    await chat.text("what broke?", parent_id=quoted.id, root_id=quoted.id)
    exchange = await answered(stage, chat)
    assert exchange.images == digests(SHOTS[0])
    assert re.search(rf'what broke\?\s+\[Quoted message "{user.capitalize()}"\]\n> \[Image 1\]', exchange.text)
    assert chat.messages[-1].elements[0] == {"tag": "at", "user_id": user}


async def test_the_robot_can_read_its_own_reply_when_it_is_quoted(stage):
    await (chat := stage.person()).text("<<say plan A>>")
    await chat.text("why?", parent_id=(await chat.next_message()).id)
    assert "[Quoted from your earlier reply]\n> plan A" in (await answered(stage, chat)).text


async def test_a_forward_arrives_with_its_authors_pictures_and_inner_forwards(stage):
    feishu, chat = stage.feishu, stage.person()
    lin = feishu.dm("ou_lin")
    shown, refused = feishu.image(SHOTS[0]), feishu.image(SHOTS[1], refusal=234043)
    inner = lin.earlier("merge_forward", {}, children=[lin.earlier("text", {"text": "fixed now"})])
    entries = [lin.earlier("image", {"image_key": each.key}) for each in (shown, refused)]
    await chat.send("merge_forward", {}, children=[lin.earlier("text", {"text": "it crashed"}), *entries, inner])
    assert "[Image 2]" in (await chat.next_message()).text
    exchange = await answered(stage, chat)
    assert exchange.images == digests(SHOTS[0])
    assert re.search(r"From .Lin.*it crashed.*\[Image 1\].*\[Image 2\].*Forwarded.*fixed now", exchange.text, re.DOTALL)


async def test_a_topic_is_answered_in_the_topic_and_its_first_message_is_shown_once(stage):
    chat = stage.feishu.group("oc_team", stage.newcomer()[0])
    first = chat.earlier("text", {"text": "the build is red"})
    topic, quoted = {"thread_id": "omt_1", "parent_id": first.id, "root_id": first.id}, []
    await chat.text("/whoami", **topic)
    assert chat.user in (await chat.next_message()).text
    for words in ("why?", "and now?"):
        await chat.text(words, **topic)
        quoted.append("the build is red" in (await answered(stage, chat)).text)
    assert quoted == [True, False]
    assert all(message.in_topic for message in chat.messages[-3:])


async def test_group_talk_that_does_not_mention_the_robot_is_acked_and_left_alone(stage):
    chat, wu = stage.feishu.group("oc_team", stage.newcomer()[0]), mention(1, "ou_wu", "Wu")
    assert await stage.feishu.acked(await chat.text("lunch?", mentions=[wu])) == 200
    await chat.send("text", {"text": "ask @_user_1 @_user_2 please"}, mentions=[wu, mention(2, ROBOT, "Bridge")])
    assert "ask @Wu please" in (await answered(stage, chat)).text
    assert stage.prompts_with("lunch?") == []


async def test_a_slow_turn_is_acked_first_and_shows_a_reaction_until_it_ends(stage):
    feishu, chat = stage.feishu, stage.person()
    push = await chat.text("<<hold slow>><<say done>>")
    assert await feishu.acked(push) == 200
    reactions = feishu.messages[push.message_id].reactions
    await feishu.until(lambda: reactions)
    stage.agent.release("slow")
    assert (await chat.next_message()).text == "done"
    await feishu.until(lambda: not reactions)


async def test_only_the_asker_can_approve_by_button_and_only_once(stage):
    asker, bystander = (stage.feishu.group("oc_team", stage.newcomer()[0]) for _ in range(2))
    await asker.text("<<ask rm **x**>>")
    request = await asker.next_message()
    approve = next(value for value in request.buttons.values() if value["choice"] == "approve")
    assert ("rm **x**" in request.text, request.elements[0]["text"]["tag"]) == (True, "plain_text")
    assert await bystander.press(request, approve) == "You may not do this"
    assert await asker.press(request, approve) == "Done"
    assert (request.buttons, request.text.endswith("Approved")) == ({}, True)
    assert await asker.press(request, approve) == "This is no longer open"
    assert ": once" in (await asker.next_message()).text


async def test_a_request_that_is_settled_by_word_loses_its_buttons(stage):
    await (chat := stage.person()).text("<<ask deploy>>")
    request = await chat.next_message()
    push = await chat.text("同意")
    await stage.feishu.until(lambda: request.text.endswith("Approved") and not request.buttons)
    await stage.feishu.until(lambda: stage.feishu.messages[push.message_id].reactions)


async def test_tables_are_drawn_in_a_card_and_too_many_become_lists(stage):
    chat = stage.person()
    for count, kind in ((2, "interactive"), (6, "post")):
        await chat.text("<<say {}>>".format("\n".join(map(TABLE.format, range(count)))))
        answer = await chat.next_message()
        assert (answer.kind, len(re.findall(r"[xy]\d", answer.text))) == (kind, 2 * count)


async def test_local_links_pictures_and_tags_in_an_answer_stay_words(stage):
    await (chat := stage.person()).text(
        '<<say [log](/tmp/a.log) [top](#top) ![plot](https://a.test/p.png) `[x](y)` <at user_id="all"></at> end>>'
    )
    [element] = (await chat.next_message()).elements
    words = 'log top (#top) [plot](https://a.test/p.png) `[x](y)` &lt;at user_id="all">&lt;/at> end'
    assert element == {"tag": "md", "text": words}


async def test_a_copy_that_comes_six_hours_later_after_a_restart_runs_nothing(stage):
    chat = stage.person()
    push = await chat.text("<<say long ago>>", create_time=str(int(time.time() - 6 * 3600) * 1000))
    await chat.next_message()
    await stage.bridge.stop()
    await stage.platform.disconnected()
    await stage.start()
    await stage.recorded(stage.platform.redeliver(push), "message.duplicate")
    assert (await stage.feishu.acked(push, 2), len(stage.prompts_with("long ago"))) == (200, 1)


async def test_two_channels_cannot_share_an_app(stage):
    stage.bridge.configure({"channels": {"twin": {"agent": "main", **stage.platform.channel()}}})
    result = await stage.bridge.cli("channel", "reload")
    stage.bridge.configure({"channels": {"twin": None}})
    assert (result.code != 0, "twin" in result.stdout + result.stderr) == (True, True)
    assert len(stage.feishu.gateway.open) == 1
