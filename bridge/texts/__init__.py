"""Texts for people, in Chinese and in English: the core's own, and the loader that every package uses."""

from __future__ import annotations

import time
import tomllib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line starts faster without it.
    from bridge.model import Json, Language, Problem


class Catalogue:
    """The texts in a folder's `zh.toml` and `en.toml`. A key is "name" or "table.name"."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def tables(self, language: Language) -> Json:
        return _load(self._folder, language)

    def say(self, language: Language, key: str, /, **values: object) -> str:
        table, _, name = key.rpartition(".")
        texts = self.tables(language)
        template: str = (texts[table] if table else texts)[name]
        return template.format(**values)


@cache
def _load(folder: Path, language: Language) -> Json:
    return tomllib.loads((folder / f"{language}.toml").read_text("utf-8"))


say = Catalogue(Path(__file__).parent).say


def explain(language: Language, problem: Problem) -> str:
    return say(language, f"problem.{problem}")


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))
