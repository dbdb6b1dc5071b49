import asyncio
import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from bridge.agents import events
from bridge.channel.registries import RunningAgent
from bridge.channel.schedules.scheduler import LONGEST_SLEEP
from bridge.channel.turns.control import Phase
from bridge.model import SendError, StoreError
from tests.support.core import CHANNEL, GROUP, FakeAgent, pass_time, permission, run_ready_tasks, until
from tests.support.schedules import look, run_due

LABEL = "⏰ Schedule 1: check"
DONE = [f"{LABEL}\n\ndone"]


async def test_it_runs_once_when_due_in_its_owners_conversation(rig, clock):
    intake = await rig.say("/schedule in 30m check")
    await rig.unread()
    clock.set("2030-03-01 10:29:59")
    assert await look(rig) == 0
    clock.set("2030-03-01 10:30")
    assert await run_due(rig) == DONE
    assert await look(rig) == 0
    assert rig.core.schedules.all() == []

    reply, prompt = await rig.working_on("and then?")
    assert (reply.conversation_id, rig.agent.prompts[0].prompt.text[-5:]) == (intake.conversation_id, "check")
    assert "and then?" in prompt.prompt.text


async def test_its_text_is_never_a_command_and_it_may_report_nothing(start, clock):
    rig = await start(channel={"agent_commands": ["new"]})
    await rig.reply_to("/schedule in 1m /new")
    clock.now += 60
    assert await run_due(rig, "Looked.\nNOTHING_TO_REPORT") == []
    [sent] = rig.agent.prompts
    assert not sent.prompt.is_command
    assert sent.prompt.text.endswith("User message: /new")


async def test_a_run_that_waits_for_the_agent_says_nothing_of_the_queue(start, clock):
    rig = await start(agent={"max_turns": 1})
    intake = await rig.say("/schedule in 1m check")
    await rig.unread()
    _, other = await rig.working_on("first", by="bob")
    clock.now += 60
    assert await look(rig) == 1
    await until(lambda: rig.phase(intake) is Phase.WAITING)
    await run_ready_tasks()
    await pass_time(3)
    other.answer("for bob")
    (await rig.agent.next_prompt()).answer("NOTHING_TO_REPORT")
    assert await rig.unread() == ["for bob"]


async def test_after_downtime_it_runs_once_and_says_that_it_is_late(start, clock):
    await (await start()).reply_to('/schedule "0 9 * * *" check')
    clock.set("2030-03-09 12:00")
    rig = await start()
    assert await run_due(rig) == [f"{LABEL} (late: it was due Sat 2030-03-02 09:00)\n\ndone"]
    assert await run_due(await start()) == []
    clock.set("2030-03-10 09:00")
    assert await run_due(await start()) == DONE


async def test_a_crash_between_its_turn_and_its_next_time_repeats_nothing_and_loses_nothing(start, clock):
    async def crash(_schedule):
        raise StoreError("killed")

    rig = await start()
    await rig.reply_to("/schedule every 1h check")
    rig.store.schedules.save_progress = crash
    clock.set("2030-03-01 11:00")
    assert await run_due(rig) == DONE

    clock.set("2030-03-01 14:30")
    rig = await start()
    assert await look(rig) == 0
    assert await run_due(rig) == [f"{LABEL} (late: it was due Fri 2030-03-01 12:00)\n\ndone"]


async def test_a_full_disk_delays_a_run_and_does_not_lose_it(rig, clock):
    await rig.reply_to("/schedule in 1m check")
    await rig.unread()
    clock.now += 60
    rig.is_disk_full = True
    assert await look(rig) == 0
    await rig.unread()
    rig.is_disk_full = False
    assert await run_due(rig) == DONE


@pytest.mark.parametrize(
    ("night", "cron", "expected"),
    [
        ("2030-03-10", "30 2 * * *", ["03:00 EDT"]),
        ("2030-11-03", "30 1 * * *", ["01:30 EDT"]),
        ("2030-11-03", "30 * * * *", ["00:30 EDT", "01:30 EDT", "01:30 EST", "02:30 EST"]),
    ],
)
async def test_daylight_saving_neither_skips_nor_repeats_a_time_of_day(start, clock, night, cron, expected):
    clock.zone = "America/New_York"
    clock.set(f"{night} 00:10")
    rig, fired = await start(), []
    await rig.reply_to(f'/schedule "{cron}" check')
    for step in range(24):
        clock.now += 600
        if step == 11:  # In November, during the hour that is repeated.
            rig = await start()
        if await run_due(rig):
            fired.append(f"{datetime.fromtimestamp(clock.now, ZoneInfo(clock.zone)):%H:%M %Z}")
    assert fired == expected


@pytest.mark.parametrize("timing", ["every 1d", '"0 10 * * *"'])
async def test_a_clock_that_is_set_back_repeats_no_run_and_stops_none(rig, clock, timing):
    await rig.reply_to(f"/schedule {timing} check")
    runs = []
    for moment in ("03-02 10:00", "03-02 09:00", "03-02 10:00", "12-25 12:00", "03-04 06:00", "03-04 10:00"):
        clock.set(f"2030-{moment}")
        runs.append(len(await run_due(rig)))
    assert runs == [1, 0, 0, 1, 0, 1]


async def test_a_new_time_zone_moves_times_of_day(rig, clock):
    await rig.reply_to('/schedule "0 9 * * *" check')
    await look(rig)
    clock.zone = "Europe/London"
    clock.drive(rig)
    await look(rig)
    clock.set("2030-03-01 09:00")
    assert await run_due(rig) == DONE


async def test_a_jump_of_the_clock_is_noticed_within_seconds(rig, clock):
    await rig.reply_to("/schedule in 9h check")
    await rig.reply_to("/schedule in 1s first")
    clock.now += 1
    running = asyncio.create_task(rig.core.scheduler.run())
    (await rig.agent.next_prompt()).answer("done")
    await rig.unread()
    await until(lambda: len(rig.core.schedules.all()) == 1)
    await pass_time(0)
    clock.now += 9 * 3600
    await pass_time(LONGEST_SLEEP)
    assert (await rig.agent.next_prompt()).prompt.text.endswith("check")
    running.cancel()


async def test_it_waits_for_its_last_run_and_then_runs_once(rig, clock):
    await rig.reply_to("/schedule every 5m check")
    clock.now += 300
    await look(rig)
    slow = await rig.agent.next_prompt()
    for _ in range(3):
        clock.now += 300
        assert await look(rig) == 0
    slow.answer("done")
    await rig.unread()
    assert ["late" in text for text in await run_due(rig)] == [True]
    assert await look(rig) == 0


async def test_three_failures_in_a_row_pause_it_until_it_is_resumed(start, clock):
    rig = await start()
    await rig.reply_to("/schedule every 5m check")
    for fails in (True, True, False, True, True, True):
        clock.now += 300
        assert await look(rig) == 1
        prompt = await rig.agent.next_prompt()
        prompt.emit(events.AgentError("model_quota", "")) if fails else prompt.answer("done")
        assert [text.split("\n")[0] for text in await rig.unread()] == [LABEL]
        rig = await start()
    [notice] = await run_due(rig)
    assert notice.endswith("so it is paused. To start it again: /schedule resume 1")
    clock.now += 3000
    rig = await start()
    assert await run_due(rig) == []
    assert "paused" in await rig.reply_to("/schedule list")

    assert "running again" in await rig.reply_to("/schedule resume 1")
    assert await look(rig) == 0
    clock.now += 300
    assert await run_due(rig) == DONE


async def test_answers_that_the_chat_refuses_pause_it_too(rig, clock):
    await rig.reply_to("/schedule every 5m check", chat=GROUP)
    for _ in range(3):
        clock.now += 300
        rig.channel.sending.error = SendError("the bot has left", permanent=True)
        await run_due(rig)
    await look(rig)
    assert [each.is_paused for each in rig.core.schedules.all()] == [True]


async def test_it_ends_when_its_owner_or_its_group_loses_access(start, clock):
    rig = await start()
    for options in ({"by": "ann"}, {"by": "bo"}, {"by": "bo", "chat": GROUP}):
        await rig.reply_to("/schedule every 5m check", **options)
    await start(channel={"allow_users": ["bo"], "allow_groups": []})
    rig = await start()
    assert [each.id for each in rig.core.schedules.all()] == [2]

    rig.channel.settings = rig.channel.settings.model_copy(update={"allow_users": ()})
    clock.now += 300
    assert (await run_due(rig), rig.core.schedules.all()) == ([], [])


async def test_it_waits_for_a_channel_that_is_not_running(rig, clock):
    await rig.reply_to("/schedule in 1m check")
    rig.channels.retire(CHANNEL)
    await rig.core.after_configuring()
    clock.now += 60
    assert await look(rig) == 0
    rig.channels.add(rig.channel)
    assert await look(rig) == 0
    await rig.core.after_configuring()
    assert await run_due(rig) == DONE


async def test_after_a_restore_nothing_runs_for_the_time_before_it(start, clock):
    rig = await start()
    await rig.reply_to("/schedule every 1h check")
    await rig.reply_to("/schedule in 1h once")
    clock.set("2030-03-01 15:30")
    await rig.store.notes("bridge").put("restored_at", clock.now)
    rig = await start()
    [notice] = await run_due(rig)
    assert notice.startswith("⏰ Schedule 2: once\nIt was due before the bridge was restored")
    assert rig.agent.prompts == []
    clock.set("2030-03-01 16:00")
    assert await run_due(rig) == DONE


async def test_it_keeps_the_agent_that_it_was_made_with(start, clock):
    rig = await start(channel={"agents": ["main", "other"]})
    rig.agents["other"] = RunningAgent("other", rig.running_agent.settings, FakeAgent())
    await rig.reply_to("/schedule in 1m check")
    assert "other" in await rig.reply_to("/agent other")
    clock.now += 60
    assert await run_due(rig) == DONE


async def test_its_requests_go_to_its_chat_and_only_its_owner_or_an_admin_decides(rig, clock):
    await rig.reply_to("/schedule in 1m check", chat=GROUP)
    clock.now += 60
    await look(rig)
    (await rig.agent.next_prompt()).emit(permission())
    asked = await rig.next_reply()
    assert (asked.chat, asked.recipient.id, bool(asked.ask)) == (GROUP, "ann", True)
    await rig.reply_to("/approve 1", by="bo", chat=GROUP)
    assert rig.agent.decisions == []
    await rig.say("/approve 1", chat=GROUP)
    assert await until(lambda: rig.agent.decisions) == [("r1", "once")]


async def test_a_thousand_that_are_not_due_cost_no_read_and_no_write(start, clock):
    rig = await start()
    await rig.reply_to('/schedule "0 9 * * *" check')
    made = replace(rig.core.schedules.get(1), made_by=None)
    await asyncio.gather(*(rig.store.schedules.add(made) for _ in range(999)))
    rig, calls = await start(), []
    rig.store.database.read = rig.store.database.write = lambda *work, **_: calls.append(work)
    await rig.core.scheduler.look()
    assert (len(rig.core.schedules.all()), calls) == (1000, [])


async def test_the_manuals_daily_summary_runs_on_weekday_mornings(rig, clock):
    manual = (Path(__file__).parents[4] / "docs" / "automation.md").read_text("utf-8")
    await rig.reply_to(re.search(r"```text\n(/schedule .*)", manual)[1])
    runs = []
    for day in range(2, 6):  # From Saturday.
        clock.set(f"2030-03-0{day} 09:00")
        runs.append(len(await run_due(rig)))
    assert runs == [0, 0, 1, 1]
    assert "Summarise the commits" in rig.agent.prompts[-1].prompt.text
