import tomllib
from pathlib import Path
from string import Formatter

import pytest

from bridge.model import Problem
from bridge.texts import explain

ROOT = Path(__file__).parents[2]
FOLDERS = [path.parent for package in ("bridge", "adapters") for path in (ROOT / package).rglob("zh.toml")]


def placeholders(table):
    if isinstance(table, str):
        return {name for _, name, _, _ in Formatter().parse(table) if name}
    return {key: placeholders(value) for key, value in table.items()}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(ROOT)))
def test_both_languages_have_the_same_keys_and_placeholders(folder):
    zh, en = (tomllib.loads((folder / name).read_text("utf-8")) for name in ("zh.toml", "en.toml"))
    assert placeholders(zh) == placeholders(en)


def test_every_problem_has_its_own_sentence():
    assert len({explain("zh", problem) for problem in Problem}) == len(Problem)
