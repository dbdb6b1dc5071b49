from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.channel.schedules.parsing import parse
from bridge.channel.schedules.timing import ScheduleRefused

ZONE = ZoneInfo("Asia/Shanghai")
NOW = datetime(2030, 3, 1, 10, 0, tzinfo=ZONE).timestamp()  # A Friday.
TASK = "检查，“构建” ３ 次"


@pytest.mark.parametrize(
    ("typed", "timing", "first"),
    [
        ("in 30m ", "once", "2030-03-01 10:30:00"),
        ("ｉｎ　３０ｍ，", "once", "2030-03-01 10:30:00"),
        ("In 1h 30m: ", "once", "2030-03-01 11:30:00"),
        ("in 2 hours ", "once", "2030-03-01 12:00:00"),
        ("in 45s", "once", "2030-03-01 10:00:45"),
        ("in 10分钟", "once", "2030-03-01 10:10:00"),
        ("every 2d ", "every 172800", "2030-03-03 10:00:00"),
        ("at 18:00 ", "once", "2030-03-01 18:00:00"),
        ("at ９：０５ ", "once", "2030-03-02 09:05:00"),
        ("at 9:05 pm ", "once", "2030-03-01 21:05:00"),
        ("at 12am ", "once", "2030-03-02 00:00:00"),
        ("at 明天下午3点半", "once", "2030-03-02 15:30:00"),
        ("at 2031-01-05T09:00:30 ", "once", "2031-01-05 09:00:30"),
        ("at 1月5日 9点 ", "once", "2031-01-05 09:00:00"),
        ('"0 9 * * 1-5" ', "cron 0 9 * * 1-5", "2030-03-04 09:00:00"),
        ("“０ ９，１８ ＊ ＊ １－５”", "cron 0 9,18 * * 1-5", "2030-03-01 18:00:00"),
        ("every weekday at 9:30 ", "cron 30 9 * * 1-5", "2030-03-04 09:30:00"),
        ("每天9点", "cron 0 9 * * *", "2030-03-02 09:00:00"),
    ],
)
def test_a_time_is_understood_and_the_task_stays_as_typed(typed, timing, first):
    parsed = parse(typed + TASK, NOW, ZONE)
    assert (str(parsed.timing), f"{datetime.fromtimestamp(parsed.first, ZONE):%F %T}") == (timing, first)
    assert parsed.rest == TASK


@pytest.mark.parametrize(
    ("reason", "times"),
    [
        ("usage", ["", "soon", "in 30", "in 0m", "in -5m", "in 2 months", "in 1.5h", "in 1h30", "at 9", '"0 9 * * *']),
        ("usage", ["at 2031-01-05T09:00Z", "at 2031-01-05T09:00:00+02:00", "at 2031-01-05T09:00-05:00"]),
        ("bad_cron", ['"61 9 * * *"', '"* * * * * *"', '"0 9 * *"', '"0 9 31 2 *"', '""']),
        ("no_such_time", ["at 25:00", "at 9:60", "at 2031-02-30 09:00", "at 0000-01-01 09:00"]),
        ("past", ["at today 9:00", "at 2029-01-01 09:00"]),
        ("too_far", ["in 999999999d", "at 9999-01-01 09:00"]),
    ],
)
def test_what_is_no_usable_time_is_refused_with_its_reason(reason, times):
    for typed in times:
        with pytest.raises(ScheduleRefused, match=reason):
            pytest.fail(f"{typed} gave {parse(f'{typed} check', NOW, ZONE)}")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(["*", "0", "31", "*/7", "1-5", "L", "LW", "5L", "1#5", "L/2", "2", "²", "9"]),
        min_size=5,
        max_size=5,
    )
)
def test_any_cron_expression_is_refused_or_moves_forward(fields):
    try:
        parsed = parse(f'"{" ".join(fields)}"', NOW, ZONE)
    except ScheduleRefused:
        return
    times = [NOW, *parsed.timing.coming(parsed.first, ZONE, 3)]
    assert times == sorted(set(times))
    assert parsed.timing.shortest_gap(parsed.first) >= 60
