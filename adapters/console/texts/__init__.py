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
