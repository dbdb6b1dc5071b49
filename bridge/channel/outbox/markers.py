"""The ways in which an agent's text names a file: `[FILE: path]` markers, and markdown links to local paths. No I/O."""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from urllib.parse import unquote

_FENCE = re.compile(r"(?:[\s>]|[-*+] |\d+[.)] )*(`{3,}|~{3,})(.*)")
_OPENINGS = ("[FILE:", "[IMAGE:")
_MARKER_LINE = re.compile(r"\s*(?:[-*+] +|\d+[.)] +)?\[(?:FILE|IMAGE):(?P<path>.*\S.*)\]\s*")
_CODE_SPAN = r"(?<!`)(?P<ticks>`{1,8})(?!`).{1,2000}?(?<!`)(?P=ticks)(?!`)"
_MARKER = r"\[(?:FILE|IMAGE):(?P<path>[^\[\]]{1,1000})\]"
_TARGET = r"<(?P<bracketed>[^<>]{1,1000})>|(?P<bare>(?:[^()\"]|\([^()]{0,100}\)){1,1000}?)"
_LINK = rf"""(?P<picture>!)?\[(?P<label>[^\[\]]{{0,300}})\]\((?:{_TARGET})(?: "[^"]{{0,300}}")?\)"""
_INLINE = re.compile(rf"{_CODE_SPAN}|(?<!\\)(?:{_LINK}|{_MARKER})")
_LINES = re.compile(r"(?::\d+(?:[:-]\d+)?|#L\d+(?:C\d+)?(?:-L?\d+(?:C\d+)?)?)\Z")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,9}\Z|\.7z\Z")
_OFFER = re.compile(r"(?i)download|attach|下载|附件")
_DOWNLOADS = re.compile(
    r"(?i)\.(?:png|jpe?g|gif|webp|bmp|svg|pdf|docx?|xlsx?|pptx?|csv|tsv|zip|tar|t?gz|7z|rar|diff|patch|log|mp[34]|wav|apk)\Z"
)
# A link to one of these is an offer only if the agent has just written it.
_DOCUMENTS = re.compile(r"(?i)\.(?:md|txt|html?|json)\Z")


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line, with the fence that is open after it."""
    fence = ""
    for line in text.split("\n"):
        if found := _FENCE.match(line):
            if not fence and "`" not in found[2]:
                fence = found[1]
            elif fence and found[1].startswith(fence) and not found[2].strip():
                fence = ""
        yield line, fence


def take_files(
    text: str, folder: PurePath | None = None, is_new: Callable[[str], bool] = lambda _: False
) -> tuple[str, list[str]]:
    """The text as the chat should get it, and the paths of the files to send. Code is left as it is.

    A link that only cites a source file becomes that file's path within `folder`.
    """
    if "[" not in text:
        return text.strip(), []
    kept, paths = [], []

    def replace(found: re.Match[str]) -> str:
        if marked := (found["path"] or "").strip():
            paths.append(marked)
            return _as_code(PurePath(marked).name)
        target, label = (found["bracketed"] or found["bare"] or "").strip(), (found["label"] or "").strip()
        lines = cited[0] if (cited := _LINES.search(target)) else ""
        if not (path := local_path(target.removesuffix(lines))):
            return found[0]
        is_offered = _OFFER.search(label) or _DOWNLOADS.search(path) or (_DOCUMENTS.search(path) and is_new(path))
        shown = _within(path, folder)
        if found["picture"] or (is_offered and not lines):
            paths.append(path)
            return label if label and label.strip("`") not in (path, target) else _as_code(PurePath(path).name)
        place = _as_code(shown + lines.replace("#L", ":").replace("-L", "-"))
        repeats = not label or _LINES.sub("", label.strip("`")) in (path, shown, PurePath(path).name)
        return place if repeats else f"{label} ({place})"

    is_indented_code, previous = False, ""
    for line, fence in _lines(text):
        is_indented = line.startswith(("    ", "\t")) and not re.match(r"\s*(?:[-*+]|\d+[.)]) ", line)
        is_indented_code = is_indented and (is_indented_code or not previous.strip())
        previous = line
        if fence or "[" not in line:
            kept.append(line)
        elif (marker := _MARKER_LINE.fullmatch(line)) and not re.search(r"\].*\[(?:FILE|IMAGE):", line):
            paths.append(marker["path"].strip())
        else:
            kept.append(line if is_indented_code else _INLINE.sub(replace, line))
    return "\n".join(kept).strip(), list(dict.fromkeys(paths))


def without_markers(unfinished: str) -> str:
    """For a text that is still being written: half a marker or link at its end is hidden too."""
    *_, (last, fence) = _lines(unfinished)
    half = "" if fence else "".join(re.findall(r"!?\[[^\[\]]*(?:\]\([^()]*)?\Z", last[-1500:]))
    if half and ("](" in half or any(each.startswith(half) or half.startswith(each) for each in _OPENINGS)):
        unfinished = unfinished.removesuffix(half)
    return take_files(unfinished)[0]


def local_path(target: str) -> str:
    """The path that a link's target names on the agent's machine. Empty for a web address or anything else."""
    if target.startswith(("file:", "sandbox:")):
        return unquote(re.sub(r"\A\w+:(?://[^/]*)?", "", target))
    if re.match(r"[A-Za-z][\w+.-]*:|//|#|www\.", target):
        return ""
    path = unquote(target.partition("#")[0])
    return path if "/" in path or _EXTENSION.search(path) else ""


def _within(path: str, folder: PurePath | None) -> str:
    """Never a path on the server: what lies outside the folder keeps only its name."""
    pure = PurePath(path)
    if not pure.is_absolute():
        return str(pure)
    return str(pure.relative_to(folder)) if folder and pure.is_relative_to(folder) else pure.name


def _as_code(text: str) -> str:
    return f"`{text.replace('`', '')}`"


def opening_of(text: str, length: int) -> str:
    """The start of a markdown text, cut at a line where possible, with any open fence closed."""
    head = text[:length]
    head = head[: head.rindex("\n")] if "\n" in head[length // 2 :] else head
    *_, (_, fence) = _lines(head)
    return f"{head}\n{fence}" if fence else head
