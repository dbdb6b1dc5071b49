import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from adapters.dingtalk.markdown import split, title_of
from bridge.kit.markdown.rendering import render

COMMONMARK = MarkdownIt("commonmark").enable("table")
TABLE = "| Name | Qty | Note |\n| --- | --: | --- |\n| bolt | 3 | a \\| b |\n| nut | 5 | |"


def fits(text, limit):
    return len(text) <= limit and len(json.dumps(text, ensure_ascii=False).encode()) - 2 <= limit * 3.75


def cut(text, limit=3800, tables="keep"):
    pieces = split(text, markdown=True, tables=tables, limit=limit)
    assert all(fits(render(piece, tables=tables), limit) for piece in pieces)
    return pieces


def code_in(text):
    return [token.content for token in COMMONMARK.parse(text) if token.type == "fence"]


def has_html(text):
    tokens = COMMONMARK.parse(text)
    return any(each.type.startswith("html") for token in tokens for each in [token, *(token.children or ())])


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("a\nb\r\nc\n\nd", "a  \nb  \nc\n\nd"),
        ("> a\n> b", "> a  \n> b"),
        ("Steps:\n- a\n  more\n- b", "Steps:  \n- a  \n  more\n- b"),
        ("<script>x</script> <!-- c -->", "&lt;script>x&lt;/script> &lt;!-- c -->"),
        ("List<T> and `List<T>`", "List&lt;T> and `List<T>`"),
        ("`a\nb` <i> `c`", "`a  \nb` &lt;i> `c`"),
        ("\\`<i>` \\<b>", "\\`&lt;i>` &lt;b>"),
        ("- ```\n  <a>\n<b>", "- ```\n  <a>\n&lt;b>"),
        (f"Stock:\n{TABLE}\nDone", f"Stock:\n\n{TABLE}\n\nDone"),
        ("| a |\n| - |\n| x<br>y <i> |", "| a |\n| - |\n| x y &lt;i> |"),
    ],
)
def test_line_breaks_survive_and_html_is_inert(text, rendered):
    assert render(text, tables="keep") == rendered


@pytest.mark.parametrize(
    "text",
    [
        "a < b, 1<2 & <https://example.com/a?b>",
        f"```html\n<div>\n\tx \n{TABLE}\n```",
        "````\n```\n<a>\nb\n```\n````",
        "1. run\n\n    ~~~\n    <a>\n    b\n    ~~~",
        "> ```\n> <a>\n> b\n> ```",
        "code:\n\n    <a>\n    b",
        "```\nnever closed <a>\nb",
    ],
)
def test_code_and_harmless_text_are_untouched(text):
    assert render(text, tables="list") == text


def test_a_table_becomes_a_list_on_request():
    assert render(TABLE, tables="list") == "- Name: bolt  \n  Qty: 3  \n  Note: a | b\n- Name: nut  \n  Qty: 5"


def test_indented_code_does_not_join_the_list_that_a_table_became():
    tokens = COMMONMARK.parse(render(f"{TABLE}\n\n    <b>", tables="list"))
    assert (tokens[-1].type, tokens[-1].content) == ("code_block", "<b>\n")


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("\n## **Result** of [the run](https://x.test)\nmore", "Result of the run"),
        ("---\n> - `my_name` is 2 * 3", "my_name is 2 * 3"),
        ("```python\nprint(1)\n```", "print(1)"),
        (TABLE, "Name Qty Note"),
        ("字" * 100, "字" * 29 + "…"),
        (" \n", "…"),
    ],
)
def test_the_title_is_one_short_plain_line(text, title):
    assert title_of(text) == title


def test_a_text_that_fits_is_left_whole():
    assert cut(f"a\n{TABLE}\n") == [f"a\n{TABLE}\n"]


def test_long_chinese_and_a_long_line_of_code_lose_nothing():
    prose, line = "这是一句很长的话。" * 1000, "值=1;" * 1250 + "长" * 5000
    pieces = cut(f"{prose}\n\n```js\n{line}\n```\nend")
    assert len(pieces) <= 7
    assert pieces[0].endswith("。")
    assert "".join(pieces).startswith(prose)
    assert "".join(code for piece in pieces for code in code_in(piece)).replace("\n", "") == line
    assert all(piece.count("```js\n") == piece.count("\n```\n") + piece.endswith("\n```") for piece in pieces[3:])
    assert pieces[-1].endswith("```\nend")


def test_a_block_that_fits_a_piece_is_not_cut_and_keeps_its_heading():
    section = "## Code\n\n```\n" + "x\n" * 20 + "```"
    assert cut(f"{'a' * 60}\n\n{section}", limit=110) == ["a" * 60, section]


@pytest.mark.parametrize(("lead", "margin"), [("", ""), ("1. a\n   - b\n", "     "), ("", "> ")])
def test_code_stays_code_in_every_piece(lead, margin):
    code = [f"  line({number}) <a>" if number % 5 else "" for number in range(60)]
    pieces = cut(lead + "\n".join(margin + line for line in ["```py", *code, "```"]), limit=200)
    assert len(pieces) > 3
    assert "".join(found for piece in pieces for found in code_in(piece)) == "\n".join(code) + "\n"


@pytest.mark.parametrize("tables", ["keep", "list"])
def test_each_piece_of_a_table_has_the_header(tables):
    head, rows = "| Name | Quantity |\n| --- | --- |\n", [f"| part {n} | {n} |" for n in range(50)]
    pieces = cut(head + "\n".join(rows), limit=300, tables=tables)
    assert all(piece.startswith(head) for piece in pieces)
    assert [row for piece in pieces for row in piece.removeprefix(head).split("\n")] == rows


def test_literal_text_is_cut_at_lines_and_gains_nothing():
    text = "```\n" + "\n".join(f'  "{n}" <a>' for n in range(100))
    pieces = split(text, markdown=False, tables="list", limit=100)
    assert "\n".join(pieces) == text
    assert 80 < max(map(len, pieces)) <= 100


MARGINS = st.sampled_from(["", "", "", "> ", "- ", "1. ", "  ", "   ", "    "])
MARKUP = st.sampled_from(["", "```", "```py", "~~~", "````", "| a | b |\n|---|---|", "# h", "---", "`<i>`", "<b>", "`"])
# Words are made of "@", which becomes a character that occurs once. None stands in a fence's first line or a header.
WORDS = st.builds(str.__mul__, st.sampled_from(["@", "@ ", '@"\\', "@<i>", "@😀\x01"]), st.integers(1, 90))
DOCUMENTS = st.lists(st.builds(str.__add__, MARGINS, MARKUP | WORDS | WORDS.map("| {} | @ |".format)), max_size=25)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(DOCUMENTS, st.integers(80, 500), st.sampled_from(["keep", "list"]), st.booleans())
def test_pieces_fit_and_hold_every_word_once_in_order(lines, limit, tables, markdown):
    letters = map(chr, range(0x4E00, 0x9FFF))
    text = re.sub("@", lambda _: next(letters), "\n".join(lines))
    pieces = split(text, markdown=markdown, tables=tables, limit=limit)
    sent = [render(piece, tables=tables) for piece in pieces] if markdown else pieces
    assert all(fits(piece, limit) for piece in sent)
    assert re.findall("[\u4e00-\u9fff😀]", "".join(sent)) == re.findall("[\u4e00-\u9fff😀]", text)


SCRAPS = st.sampled_from(["\n", "\n", "\t", "\\", "|", "``", "[a]: ", "[a](", ")", "<http://a", "<a@b", ">", "<b>"])


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(MARGINS | MARKUP | SCRAPS, max_size=20).map("".join), st.sampled_from(["keep", "list"]))
@example("> \n\t> <b>", "list")
@example("[a]: ``\n<b>``", "list")
@example("```\\| a | b |\n|---|---|\n<b>", "keep")
@example("~~~<b>\\| a | b |\n|---|---|\n", "keep")
@example("[a](`)<b>`", "keep")
def test_a_commonmark_parser_finds_no_html_after_rendering(text, tables):
    assert not has_html(render(text, tables=tables))
