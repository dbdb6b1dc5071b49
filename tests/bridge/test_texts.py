import ast
import importlib
import re
import tomllib
from pathlib import Path
from string import Formatter

import pytest

from bridge.model import Problem
from bridge.texts import explain, operating
from bridge.texts.phrases import translate
from bridge.workspaces.checks import Cause, SandboxProblem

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


def test_every_phrase_in_the_code_has_a_text_with_its_placeholders():
    """Most are said only when something is wrong, so that a mistyped key would hide the real fault."""
    checked = 0
    for path in (*ROOT.glob("bridge/**/*.py"), *ROOT.glob("adapters/**/*.py")):
        source = path.read_text("utf-8")
        for call in ast.walk(ast.parse(source)) if "phrase(" in source else ():
            match call:
                case ast.Call(ast.Name("phrase") | ast.Attribute(attr="phrase"), [ast.Constant(str(key))]):
                    module = re.search(r"from (\S+) import .*\bphrase\b", source)
                    owner = module[1] if isinstance(call.func, ast.Name) else operating.__name__
                    values = {keyword.arg: f"<{keyword.arg}>" for keyword in call.keywords}
                    text = importlib.import_module(owner).phrase(key, **values)
                    assert all(value in text for value in values.values()), (path, key)
                    checked += 1
    assert checked > 100


@pytest.mark.parametrize("cause", Cause)
def test_a_phrase_is_translated_with_the_phrases_in_it_and_other_texts_stay(cause):
    problem = SandboxProblem(cause, "bwrap: {said} this")
    assert translate("zh", problem.summary) == "这里无法创建沙箱（bwrap: {said} this）"
    assert "。也可以设置" in translate("zh", problem.fix)
    assert translate("en", problem.fix) == problem.fix
