"""Reading a time as people type it on a phone. No I/O."""

import math
import re
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from bridge.channel.schedules.timing import ScheduleRefused, Timing

_FURTHEST = 5 * 366 * 86400
# One character for one, so that a place in the result is the same place in what was typed.
_AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans(
    "“”‘’'＇「」『』`、—–−×\u3000", '""""""""""",---* '
)
_UNITS = {86400: "d|days?|天", 3600: "h|hrs?|hours?|个?小时", 60: "m|mins?|minutes?|分钟?", 1: "s|secs?|seconds?|秒钟?"}
_SPAN = "".join(rf"(?:\s*(?P<of{size}>[0-9]{{1,9}})\s*(?:{names})(?![a-z]))?" for size, names in _UNITS.items())
_CLOCK = (
    r"(?P<before>上午|早上|下午|晚上)?\s*(?P<hour>[0-9]{1,2})"
    r"(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?|点(?:(?P<half>半)|(?P<past>[0-9]{1,2})分?|[整钟])?|(?=\s*[ap]m\b))"
    r"(?:\s*(?P<after>[ap]m)(?![a-z]))?(?![0-9a-z:+]|-[0-9])"
)
_DATE = r"(?:(?P<year>[0-9]{4})[-/年])?(?P<month>[0-9]{1,2})[-/月](?P<day>[0-9]{1,2})[日号T\s]"
_FLAGS = re.IGNORECASE | re.ASCII
_CRON = re.compile(r'(?:cron\s*)?"([^"]{0,200})"', _FLAGS)
_DAILY = re.compile(rf"(?:every\s*|每个?)(?:day|天|(?P<weekdays>weekday|工作日))\s*(?:at\s*)?{_CLOCK}", _FLAGS)
_SPANNED = re.compile(rf"(?P<word>in|every){_SPAN}(?![0-9])", _FLAGS)
_AT = re.compile(rf"at\s*(?:{_DATE}|(?P<tomorrow>tomorrow|明天)|(?P<today>today|今天))?\s*{_CLOCK}", _FLAGS)


class Parsed(NamedTuple):
    """`rest` is what follows the time, as it was typed."""

    timing: Timing
    first: float
    rest: str


def as_ascii(text: str) -> str:
    return text.translate(_AS_ASCII)


def parse(typed: str, now: float, zone: tzinfo) -> Parsed:
    """Raises `ScheduleRefused`."""
    head = as_ascii(typed[:250])
    try:
        if found := _CRON.match(head):
            timing, first = _cron(found[1], now, zone)
        elif found := _DAILY.match(head):
            clock = _clock(found)
            timing, first = _cron(f"{clock.minute} {clock.hour} * * {'1-5' if found['weekdays'] else '*'}", now, zone)
        elif found := _AT.match(head):
            timing, first = Timing("once"), _moment(found, now, zone)
        elif (found := _SPANNED.match(head)) and (span := sum(int(found[f"of{size}"] or 0) * size for size in _UNITS)):
            timing = Timing("every", str(span)) if found["word"].lower() == "every" else Timing("once")
            first = math.ceil(now) + span
        else:
            raise ScheduleRefused("usage")
    except (ValueError, OverflowError):
        raise ScheduleRefused("no_such_time") from None
    if first <= now:
        raise ScheduleRefused("past")
    if first > now + _FURTHEST:
        raise ScheduleRefused("too_far")
    return Parsed(timing, first, typed[found.end() :].lstrip().lstrip(",，:：、").strip())


def _cron(expression: str, now: float, zone: tzinfo) -> tuple[Timing, float]:
    fields = re.sub(r"\s*,\s*", ",", expression).split()
    timing = Timing("cron", " ".join(fields))
    if len(fields) != 5 or not (first := timing.after(now, now, zone)):
        raise ScheduleRefused("bad_cron")
    return timing, first


def _clock(found: re.Match[str]) -> time:
    hour, half_of_day = int(found["hour"]), (found["before"] or found["after"] or "").lower()
    if hour == 12 and half_of_day in ("am", "晚上"):
        hour = 0
    elif hour < 12 and half_of_day in ("pm", "下午", "晚上"):
        hour += 12
    return time(hour, 30 if found["half"] else int(found["minute"] or found["past"] or 0), int(found["second"] or 0))


def _moment(found: re.Match[str], now: float, zone: tzinfo) -> float:
    """With no day, or no year, it is the next time that the clock shows that."""
    today = datetime.fromtimestamp(now, zone).date()
    tomorrow = today + timedelta(days=1)
    if found["month"]:
        month, day = int(found["month"]), int(found["day"])
        days = [date(int(found["year"] or today.year + ((month, day) < (today.month, today.day))), month, day)]
    else:
        days = [tomorrow] if found["tomorrow"] else [today] if found["today"] else [today, tomorrow]
    times = [datetime.combine(each, _clock(found), zone).timestamp() for each in days]
    return next((at for at in times if at > now), times[-1])
