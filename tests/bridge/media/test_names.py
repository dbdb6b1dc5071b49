import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.media.names import file_type, stored_name

AT = time.mktime((2027, 1, 1, 9, 30, 0, 0, 0, -1))
UNKNOWN = "application/octet-stream"


@pytest.mark.parametrize(
    ("original", "mime_type", "ending"),
    [
        ("", "image/png", ".png"),
        ("", "image/jpeg", ".jpg"),
        ("", "audio/amr", ".amr"),
        ("", UNKNOWN, ".bin"),
        ("..", UNKNOWN, ".bin"),
        ("季度 plan.pdf", "application/pdf", "-季度 plan.pdf"),
        ("scan", "image/heic", "-scan.heic"),
        ("Makefile", UNKNOWN, "-Makefile"),
        ("__init__.py", UNKNOWN, "-__init__.py"),
        ("../../etc/passwd", UNKNOWN, "-etc_passwd"),
        ("a\n[Image 1] $(b)\u202e.txt", "text/plain", "-a (Image 1) _(b).txt"),
        ("图" * 300 + ".tar.gz", UNKNOWN, "-" + "图" * 57 + ".tar.gz"),
    ],
)
def test_a_stored_name_keeps_what_it_can(original, mime_type, ending):
    assert re.fullmatch("20270101-093000-[0-9a-f]{6}" + re.escape(ending), stored_name(original, mime_type, AT))


def test_names_made_in_the_same_second_differ():
    assert len({stored_name("", "image/png", AT) for _ in range(10_000)}) == 10_000


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.characters() | st.sampled_from("./\\\0\n\u2028\ud800")), st.integers(1, 100))
def test_any_name_gives_one_short_line_within_its_folder(text, repeats):
    name = stored_name(text * repeats + "a.xlsx", UNKNOWN, AT)
    assert len(name.encode()) < 210
    assert name.splitlines() == [name]
    assert name.endswith(".xlsx")
    assert not set(name) & set("/\\\0")


@pytest.mark.parametrize(
    ("original", "start", "mime_type"),
    [
        ("季度.PDF", b"", "application/pdf"),
        ("a.csv", b"OggS", "text/csv"),
        ("a.xlsx", b"PK\x03\x04", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
        ("error.png", b"<html>", UNKNOWN),
        ("", b"#!AMR\n", "audio/amr"),
        ("", b"OggS\0", "audio/ogg"),
        ("", b"\0\0\0\x18ftypmp42", "video/mp4"),
        ("", b"\0\0\0\x18ftypM4A ", "audio/mp4"),
        ("", b"", UNKNOWN),
    ],
)
def test_a_files_type_comes_from_its_name_or_else_its_bytes(tmp_path, original, start, mime_type):
    (tmp_path / "x").write_bytes(start)
    assert file_type(tmp_path / "x", original) == mime_type
