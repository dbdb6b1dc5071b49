"""Shows a proposed edit as a unified diff, in time that suits the event loop."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

_CONTEXT = 2
# difflib takes time in the number of lines times the number of changes. Past these, all is shown as replaced.
_COMPARED_LINES = 5000
_COMPARISONS = 100_000


def unified_diff(path: str, old_text: str, new_text: str) -> str:
    old, new = _lines(old_text), _lines(new_text)
    head = _shared(old, new)
    tail = _shared(reversed(old[head:]), reversed(new[head:]))
    skipped, cut = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    hunks = _hunks(old[skipped : len(old) - cut], new[skipped : len(new) - cut], skipped)
    return "\n".join([f"--- {path}", f"+++ {path}", *hunks])


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _shared(old: Iterable[str], new: Iterable[str]) -> int:
    count = 0
    for before, after in zip(old, new, strict=False):
        if before != after:
            break
        count += 1
    return count


def _hunks(old: list[str], new: list[str], skipped: int) -> Iterator[str]:
    from difflib import SequenceMatcher

    groups: Iterable[list[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    size = max(len(old), len(new))
    if size <= _COMPARED_LINES and size * len(set(pairwise(old)) - set(pairwise(new))) <= _COMPARISONS:
        groups = SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
    for group in groups:
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2], skipped)} +{_span(first[3], last[4], skipped)} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from ((" " if tag == "equal" else "-") + line for line in old[old_start:old_end])
            if tag != "equal":
                yield from ("+" + line for line in new[new_start:new_end])


def _span(start: int, end: int, skipped: int) -> str:
    return f"{skipped + start + (end > start)},{end - start}"
