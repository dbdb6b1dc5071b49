"""What the operator's `allow_commands` lets through."""

import pytest

from bridge.channel.approvals.listed_commands import is_listed

PATTERNS = ["pytest *", "make*", "./scripts/*", "git status", "CI=1 npm test *", "ruff check . && mypy", "ls [a]?"]


@pytest.mark.parametrize(
    "command",
    [
        *("pytest", "pytest -q tests/a.py::b", "pytest -k 'a or b; c'", 'pytest -k "登录 页"', "pytest ./... a/*.py"),
        *("make test", "./scripts/check --all", "git status\n", "CI=1 npm test", "ruff check . && mypy", "ls [a]?"),
    ],
)
def test_plain_arguments_pass(command):
    assert is_listed(command, PATTERNS)


@pytest.mark.parametrize(
    "tail",
    [
        *("; touch x", "&& touch x", "|| touch x", "| tee x", "& touch x", "\ntouch x", "\rtouch x", "\\\n; touch x"),
        *("$(touch x)", "`touch x`", '"$(touch x)"', '"`touch x`"', "<(touch x)", "$HOME", "${x:=y}", "{a,b}"),
        *("> x", ">> x", "2>x", "< x", "<<< x", "'a", "\\'; touch x; \\'", '"a\\" "; touch x; "', "# '\ntouch x\n'"),
        *("..", "../other", "a/'.'./b", "--rootdir=../x", ".?/other", ".*/other", "x" * 3000),
    ],
    ids=lambda tail: tail[:30],
)
def test_nothing_more_passes_for_its_first_word(tail):
    assert not is_listed(f"pytest {tail}", PATTERNS)


@pytest.mark.parametrize(
    "command",
    [
        *("", "pytest3", "sudo pytest", "A=1 pytest", "make=1 touch x", "./scripts/../../bin/touch x", "ls ab"),
        *("git status --short", "ruff check . && mypy && touch x", "CI=2 npm test"),
    ],
)
def test_another_command_does_not_pass(command):
    assert not is_listed(command, PATTERNS)
