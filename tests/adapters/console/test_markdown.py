import pytest

from adapters.console.markdown import LONGEST, to_html


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<img src=x>",
        "![alt](https://pictures.example/a.png)",
        "![<img src=x>](data:image/png;base64,AAAA)",
        "[a](javascript:alert(1))",
        "[a](/logout)",
        "[a](//other.example)",
        "| a |\n| -: |\n| 1 |",
        "a\n" * LONGEST + "<img src=x>",
    ],
    ids=lambda text: text[:30],
)
def test_markdown_runs_nothing_and_loads_nothing(text):
    html = to_html(text)
    assert not any(danger in html for danger in ("<script", "<img", 'href="j', 'href="/', 'href="d', "style="))


def test_a_remote_picture_becomes_a_link():
    assert 'href="https://pictures.example/a.png"' in to_html("![chart](https://pictures.example/a.png)")


def test_nothing_of_a_huge_answer_is_left_out():
    assert to_html("word\n" * LONGEST).count("word\n") + to_html("word\n" * LONGEST).count("word<") == LONGEST


@pytest.mark.parametrize(
    "text",
    [
        f"[a]: https://{'a' * 3000}\n\n{'[a] ' * 200}",
        ("|a" * 100 + "\n" + "|-" * 100 + "\n" + "a\n" * 60 + "\n") * 20,
        "".join(f"{'  ' * depth}- a\n" for depth in range(60)) + " " * 120,
    ],
    ids=["references", "tables", "nesting"],
)
def test_markdown_that_would_swell_or_lose_words_is_shown_as_written(text):
    assert to_html(f"{text}last") == f'<div class="words">{text}last</div>'
