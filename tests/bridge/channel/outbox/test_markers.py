import pytest

from bridge.channel.outbox.markers import opening_of, take_markers


@pytest.mark.parametrize(
    ("text", "kept", "paths"),
    [
        ("done\n[FILE: a [1].pdf]\r\n  [IMAGE:  /ws/my chart.png ]", "done", ["a [1].pdf", "/ws/my chart.png"]),
        ("[FILE: a]\n[FILE: a]", "", ["a"]),
        ("write [FILE: path] to send", "write [FILE: path] to send", []),
        ("````\n```\n[FILE: a]\n````\n[FILE: b]", "````\n```\n[FILE: a]\n````", ["b"]),
        ("```x``` is code\n[FILE: b]", "```x``` is code", ["b"]),
        ("[FILE: ]", "[FILE: ]", []),
    ],
)
def test_markers_count_only_on_a_line_of_their_own_outside_code(text, kept, paths):
    assert take_markers(text) == (kept, paths)


def test_no_part_of_a_marker_shows_while_it_streams():
    text = "Here it is.\n[IMAGE: /ws/my chart.png]"
    shown = {take_markers(text[:end], unfinished=True)[0] for end in range(len("Here it is."), len(text) + 1)}
    assert shown == {"Here it is."}


def test_an_opening_ends_at_a_line_and_closes_its_fence():
    assert opening_of("intro\n```py\none\ntwo\nthree", 21) == "intro\n```py\none\ntwo\n```"
