from dataclasses import replace

import pytest

from bridge.model import Excerpt, ScheduleSummary
from tests.support.core import CHANNEL, GROUP
from tests.support.schedules import look, run_due


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("en", ["Monday to Friday at 09:00", "Mon 2030-03-04 09:00\nTue 2030-03-05 09:00\nWed 2030-03-06 09:00\n"]),
        ("zh", ["周一至周五 09:00", "2030-03-04 周一 09:00\n2030-03-05 周二 09:00\n2030-03-06 周三 09:00\n"]),
    ],
)
async def test_the_reply_gives_the_next_three_times_in_words(rig, language, expected):
    rig.settings = replace(rig.settings, language=language)
    reply = await rig.reply_to("／schedule　“０ ９ ＊ ＊ １－５”　总结昨天的提交")
    assert [each for each in (*expected, "Asia/Shanghai", "/schedule cancel 1") if each not in reply] == []


async def test_the_console_gets_each_in_words_and_can_cancel_it(rig, clock):
    for timing in ("in 1h", "every 90m", '"0 9 * * 1,5"', '"30 8 1 * *"', '"0 */2 * * *"'):
        await rig.reply_to(f"/schedule {timing} check")
    first, *others = rig.core.schedules.all()
    assert first == ScheduleSummary(1, CHANNEL, "ann", "", "once", "check", clock.now + 3600, False)
    assert [each.timing for each in others] == [
        "every 90 minutes",
        "every Mon, Fri at 09:00",
        "on day 1 of each month at 08:30",
        'by the cron expression "0 */2 * * *"',
    ]
    assert [await rig.core.schedules.cancel(1), await rig.core.schedules.cancel(1)] == [True, False]
    assert await rig.next_text() == "⏰ Schedule 1: check\nIt has been cancelled."


async def test_a_mistake_is_explained_and_stores_nothing(rig):
    mistakes = {
        "": "Give a time and then the task",
        "cancel": "Give a time and then the task",
        "in 5m": "Say what to do",
        "every 4m check": "at least 5 minutes apart",
        '"0,58 0,23 * * *" check': "at least 5 minutes apart",
        f"in 5m {'x' * 4001}": "at most 4000 characters",
        "resume 7": "You have no schedule 7",
    }
    for argument, expected in mistakes.items():
        assert expected in await rig.reply_to(f"/schedule {argument}")
    assert (rig.core.schedules.all(), rig.agent.prompts) == ([], [])


async def test_each_person_has_a_limit_across_their_chats(start):
    rig = await start(limits={"schedules_per_person": 2})
    for options in ({}, {"chat": GROUP}, {}, {"by": "bo"}):
        await rig.say("/schedule in 5m check", **options)
    assert sum("which is the limit" in text for text in await rig.unread()) == 1
    assert [each.owner_name for each in rig.core.schedules.all()] == ["ann", "ann", "bo"]


async def test_only_owners_and_admins_see_and_cancel_and_a_group_sees_only_its_own(rig, clock):
    await rig.reply_to("/schedule in 5m private")
    await rig.reply_to("/schedule in 5m shared", chat=GROUP)

    async def listed(**options):
        text = await rig.reply_to("/schedule list", **options)
        return [word for word in ("private", "shared") if word in text]

    assert await listed() == await listed(by="boss") == ["private", "shared"]
    assert await listed(chat=GROUP) == await listed(by="boss", chat=GROUP) == ["shared"]
    assert await listed(by="bo") == await listed(by="bo", chat=GROUP) == []
    assert "You have no schedule 2" in await rig.reply_to("/schedule cancel 2", by="bo", chat=GROUP)
    assert await rig.reply_to("/schedule cancel ２") == "Schedule 2 is cancelled."
    await rig.say("/schedule cancel 1", by="boss")
    assert "⏰ Schedule 1: private\nIt has been cancelled." in await rig.unread()
    clock.now += 300
    assert await look(rig) == 0


async def test_a_command_that_is_run_again_after_a_crash_makes_one_schedule(start):
    rig = await start()
    await rig.reply_to("/schedule in 5m check")
    await rig.store.database.write(lambda db: db.execute("UPDATE messages SET handled = FALSE").rowcount)
    rig = await start()
    assert "Schedule 1 is set" in await rig.next_text()
    assert len(rig.core.schedules.all()) == 1


async def test_a_quote_goes_with_the_task_and_the_label_holds_no_markup(rig, clock):
    await rig.reply_to("/schedule in 5m ![a](http://b)", quote=Excerpt("quote", parts=("ship it",)))
    clock.now += 300
    assert await run_due(rig) == ["⏰ Schedule 1: !［a］(http：//b) ＞ ship it\n\ndone"]
    assert rig.agent.prompts[0].prompt.text.endswith("![a](http://b)\n\n> ship it")
