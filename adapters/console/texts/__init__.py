"""What the console says, in Chinese and in English."""

from functools import cache
from pathlib import Path

from bridge.model import Json, Language, Problem
from bridge.texts import Catalogue, explain

_catalogue = Catalogue(Path(__file__).parent)
say = _catalogue.say


@cache
def texts(language: Language) -> Json:
    """The console's tables, with the core's words for what can be wrong with a file."""
    tables = _catalogue.tables(language)
    problems = {problem.value: explain(language, problem) for problem in Problem}
    return tables | {"problem": problems | tables["problem"], "error": problems | tables["error"]}


def word(language: Language, code: str) -> str:
    """A state or outcome for people. Agents and adapters have words of their own, which pass as they are."""
    known = texts(language)
    return str(known["word"].get(code) or known["problem"].get(code, code))


def size(count: float) -> str:
    """A number of bytes, in units that read the same in both languages."""
    power = min((len(str(int(count))) - 1) // 3, 4)
    return f"{round(count / 1000**power, 1):g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def duration(language: Language, seconds: float) -> str:
    """In its two largest units."""
    if seconds < 60:
        return say(language, "duration.seconds", seconds=f"{max(seconds, 0):.1f}")
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    unit = "days" if days else "hours" if hours else "minutes"
    return say(language, f"duration.{unit}", days=days, hours=hours, minutes=minutes, seconds=seconds)
