import time
from pathlib import PurePath

import pytest

from bridge.channel.outbox.markers import opening_of, take_files, without_markers

FOLDER = PurePath("/srv/ws")


@pytest.mark.parametrize(
    ("text", "kept", "paths"),
    [
        ("done\n[FILE: a [1].pdf]\r\n  [IMAGE:  /ws/my chart.png ]", "done", ["a [1].pdf", "/ws/my chart.png"]),
        ("[FILE: a]\n[FILE: a]", "", ["a"]),
        ("````\n```\n[FILE: a]\n````\n[FILE: b]", "````\n```\n[FILE: a]\n````", ["b"]),
        ("```x``` is code\n[FILE: b]", "```x``` is code", ["b"]),
        ("Files:\n- [FILE: pay.py]\n2. [FILE: `b.py`]", "Files:", ["pay.py", "b.py"]),
        ("[FILE: /srv/ws/a.py] see [1]", "`a.py` see [1]", ["/srv/ws/a.py"]),
        ("[IMAGE: file:///srv/ws/a%20b.png]", "", ["/srv/ws/a b.png"]),
        ("![sales](chart.png)", "sales", ["chart.png"]),
        ('![](/srv/ws/chart.png "Sales")', "`chart.png`", ["/srv/ws/chart.png"]),
        ("![图](file:///srv/ws/%E5%9B%BE.png)", "图", ["/srv/ws/图.png"]),
        ("![a](<my chart (1).png>) ![b](b (2).png)", "a b", ["my chart (1).png", "b (2).png"]),
        ("[![sales](/srv/ws/s.png)](/srv/ws/big.png)", "sales", ["/srv/ws/s.png", "/srv/ws/big.png"]),
        ("[![s](/srv/ws/s.png)](https://example.com)", "[s](https://example.com)", ["/srv/ws/s.png"]),
        ('<img width="9" src="/srv/ws/s.png">', "`s.png`", ["/srv/ws/s.png"]),
        ("[s]: /srv/ws/s.png", "s: `s.png`", ["/srv/ws/s.png"]),
        ("At file:///srv/ws/r.pdf.", "At `r.pdf`.", ["/srv/ws/r.pdf"]),
        ("1. Sales\n\n    ![s](s.png)", "1. Sales\n\n    s", ["s.png"]),
        ("The [patch](fix.diff), [下载](sandbox:/srv/ws/a.py)", "The patch, 下载", ["fix.diff", "/srv/ws/a.py"]),
        ("[new](new.md) [old](old.md)", "new old (`old.md`)", ["new.md"]),
        ("[pay.py:12](/srv/ws/src/pay.py:12)", "`src/pay.py:12`", []),
        ("[the check](file:///srv/ws/src/pay.py#L3-L9)", "the check (`src/pay.py:3-9`)", []),
        ("[downloads.py](src/downloads.py) [Makefile](Makefile)", "`src/downloads.py` `Makefile`", []),
        ("[app/[id].tsx](/srv/ws/app/[id].tsx)", "`app/[id].tsx`", []),
        ("[x](/srv/other/x.py) [y](/srv/ws/../other/y.py)", "x (`x.py`) y (`y.py`)", []),
        ("已写入/srv/ws/out/a.py, not /srv/wsx/b", "已写入out/a.py, not /srv/wsx/b", []),
    ],
)
def test_a_file_that_is_offered_is_taken_and_one_that_is_cited_becomes_its_path(text, kept, paths):
    assert take_files(text, FOLDER, lambda path: path == "new.md") == (kept, paths)


@pytest.mark.parametrize(
    "text",
    [
        "write [FILE: path] to send",
        "[FILE: ]",
        "[IMAGE: https://example.com/a.png]",
        "`![a](a.png)` and `` ` [FILE: a.py] `` and `cat /srv/ws/a`",
        "- run\n  ```\n  ![a](/srv/ws/a.png)\n  ```",
        "    ![a](a.png)\n    [FILE: a.png]",
        "~~~\n[a](a.diff)",
        "[site](https://example.com/a.png) ![b](//example.com/b.png) [top](#top) [me](mailto:a@example.com)",
        "handlers[0](event.data) and [1](2020) and \\[a](a.png)",
        "[1]: https://example.com/a.pdf",
    ],
)
def test_code_and_web_links_stay_as_written(text):
    assert take_files(text, FOLDER) == (text, [])


@pytest.mark.parametrize(
    "piece",
    [
        "[",
        "]",
        "[]",
        "[](",
        "[a]((",
        "[FILE:",
        "[FILE: a] ",
        "` ``",
        "<img ",
        "file://",
        " ",
        "- ",
        "1",
        "/srv/ws/",
        "\n",
    ],
)
def test_no_text_takes_long(piece):
    began = time.process_time()
    without_markers("[FILE:" + piece * (30_000 // len(piece)) + "x", FOLDER)
    assert time.process_time() - began < 1


@pytest.mark.parametrize("ending", ["[IMAGE: /srv/ws/my chart.png]", "![c](/srv/ws/c.png)"])
def test_no_part_of_a_path_shows_while_it_streams(ending):
    shown = {without_markers(f"Here it is.\n{ending[:end]}", FOLDER) for end in range(len(ending) + 1)}
    assert not any("/" in text or "IMA" in text for text in shown)


def test_an_opening_ends_at_a_line_and_closes_its_fence():
    assert opening_of("intro\n```py\none\ntwo\nthree", 21) == "intro\n```py\none\ntwo\n```"
