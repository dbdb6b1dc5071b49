from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.agents.acp.lines import LineSplitter

LIMIT = 6


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab", max_size=12)), st.lists(st.integers(0, 60)))
def test_lines_are_the_same_however_the_bytes_are_cut(lines, cuts):
    whole, overlong = [], []
    splitter = LineSplitter(LIMIT, whole.append, overlong.append)
    data = "\n".join(lines).encode()
    for start, end in pairwise([0, *sorted(cuts), None]):
        splitter.feed(data[start:end])
    splitter.end_line()
    assert whole == [line for line in lines if 0 < len(line) <= LIMIT]
    assert [head[:LIMIT] for head in overlong] == [line[:LIMIT] for line in lines if len(line) > LIMIT]
