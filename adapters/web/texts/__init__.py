"""What the console says, in Chinese and in English."""

import tomllib
from functools import cache
from pathlib import Path

from bridge.model import Language, Problem
from bridge.texts import explain


@cache
def texts(language: Language) -> dict[str, dict[str, str]]:
    sections = tomllib.loads((Path(__file__).parent / f"{language}.toml").read_text("utf-8"))
    problems = {problem.value: explain(language, problem) for problem in Problem}
    return sections | {"problem": problems, "error": problems | sections["error"]}


def word(language: Language, code: str) -> str:
    """A state or outcome for people. Agents and adapters have words of their own, which pass as they are."""
    known = texts(language)
    return known["word"].get(code) or known["problem"].get(code, code)
