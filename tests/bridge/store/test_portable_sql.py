"""Only the modules named after SQLite may use what PostgreSQL would refuse."""

import ast
import re
from pathlib import Path

import pytest

import bridge.store

MODULES = sorted(path for path in Path(bridge.store.__file__).parent.glob("*.py") if not path.name.startswith("sqlite"))
# Each pattern, with an example that it must find.
SQLITE_ONLY = {
    r"\b(sqlite3|sqlite_\w+|lastrowid|total_changes|executescript)\b": "import sqlite3",
    r"\b(rowid|fts5|turn_search)\b": "ORDER BY rowid",
    r"\b(REPLACE INTO|(INSERT|UPDATE) OR|INDEXED BY|PRAGMA|IMMEDIATE|GLOB|LIKE)\b": "INSERT OR IGNORE INTO seen",
    r"\b(iif|ifnull|instr|group_concat|json_extract)\(": "SET n = iif(a, 1, 2)",
    r"\?\d": "WHERE id = ?1",
    r"\b(BY|WHERE|AND|OR) \+": "ORDER BY +id",
    r"\b(is_\w+|handled) !?= [01]\b": "SET handled = 1",
    r"ON CONFLICT DO UPDATE": "ON CONFLICT DO UPDATE SET n = 1",
    r"CROSS JOIN \w+( \w+)? ON\b": "CROSS JOIN turns t ON t.id = turn_id",
}


def sqlite_words_in(source):
    code = re.sub(r"(\\n|\s)+", " ", ast.unparse(ast.parse(source)))
    return [match[0] for pattern in SQLITE_ONLY for match in re.finditer(pattern, code)]


@pytest.mark.parametrize("module", MODULES, ids=lambda path: path.name)
def test_a_module_holds_nothing_particular_to_sqlite(module):
    assert sqlite_words_in(module.read_text("utf-8")) == []


@pytest.mark.parametrize("example", SQLITE_ONLY.values())
def test_the_check_finds_each_kind_even_across_lines(example):
    assert sqlite_words_in(repr(example.replace(" ", "\n    ")))
