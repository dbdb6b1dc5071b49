"""The ways in which an agent's text names a file: `[FILE: path]` markers, and markdown links to local paths. No I/O."""

import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from urllib.parse import unquote

_FENCE = re.compile(r"(?:[\s>]|[-*+] |\d+[.)] )*(`{3,}|~{3,})(.*)")
_OPENINGS = ("[FILE:", "[IMAGE:")
_LIST_ITEM = re.compile(r"\s*+(?:[-*+]|\d++[.)]) ")
# Each repetition is bounded or possessive, so that no text takes more than linear time.
_LABEL = r"(?:[^\[\]]|\[[^\[\]]{0,300}+\]){0,1000}+"
_MARKER = rf"\[(?:FILE|IMAGE):(?P<path>{_LABEL})\]"
_MARKER_LINE = re.compile(rf"\s*+(?:[-*+] ++|\d++[.)] ++)?{_MARKER}\s*+")
_DEFINITION = re.compile(r" {0,3}\[(?P<label>[^\[\]^]{1,300}+)\]: ++<?(?P<target>[^\s<>]{1,1000}+)>?\s*+")
_CODE_SPAN = r"(?<!`)(?P<ticks>`{1,8})(?!`).{1,2000}?(?<!`)(?P=ticks)(?!`)"
_TARGET = r"<(?P<bracketed>[^<>]{1,1000}+)>|(?P<bare>(?:[^()\"]|\([^()]{0,100}+\)){1,1000}+)"
_LINK = rf"""(?P<picture>!)?\[(?P<label>{_LABEL})\]\((?:{_TARGET})(?: ?"[^"]{{0,300}}+")?\)"""
_IMAGE_TAG = r"""<img (?=[^<>]{0,1000}+>)[^<>]*?src=["'](?P<source>[^<>"']++)["'][^<>]*+>"""
_FILE_ADDRESS = r"<?(?P<address>file://[^\s<>()\[\]`，。；：、）]{0,1000}[\w/])>?"
_INLINE = re.compile(rf"{_CODE_SPAN}|(?<!\\)(?:{_LINK}|{_MARKER}|{_IMAGE_TAG}|{_FILE_ADDRESS})")
_SUBSCRIPTED = re.compile(r"[A-Za-z0-9_\])]")
_LINES = re.compile(r"(?::\d+(?:[:-]\d+)?|#L\d+(?:C\d+)?(?:-L?\d+(?:C\d+)?)?)\Z")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,9}\Z|\.7z\Z")
_OFFER = re.compile(r"(?i)\b(?:download|attached|attachment)\b(?![./]\w)|下载|附件")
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


def may_name_files(text: str) -> bool:
    return "[" in text or "/" in text or "<img " in text


def take_files(
    text: str, folder: PurePath | None = None, is_new: Callable[[str], bool] = lambda _: False
) -> tuple[str, list[str]]:
    """The text as the chat should get it, and the paths of the files to send. Code is left as it is.

    A link that only cites a source file becomes that file's path within `folder`.
    """
    if not may_name_files(text):
        return text.strip(), []
    rewriter, kept = _Rewriter(folder, is_new), []
    for line, is_code in _code_or_prose(text):
        if is_code or not may_name_files(line):
            kept.append(line)
        elif (marker := _MARKER_LINE.fullmatch(line)) and (path := marked_path(marker["path"])):
            rewriter.paths.append(path)
        else:
            kept.append(rewriter.line(line))
    return "\n".join(kept).strip("\r\n").rstrip(), list(dict.fromkeys(rewriter.paths))


def _code_or_prose(text: str) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is in a code block. What is indented under a list item is not."""
    in_list, may_be_code = False, True
    for line, fence in _lines(text):
        is_indented = line.startswith(("    ", "\t"))
        is_code = is_indented and may_be_code and not in_list
        if line.strip() and not fence and not is_code:
            in_list = bool(_LIST_ITEM.match(line)) or (in_list and line[0].isspace())
        may_be_code = is_code or not line.strip()
        yield line, is_code or bool(fence)


class _Rewriter:
    """Rewrites lines of prose, and gathers in `paths` the files that they offer."""

    def __init__(self, folder: PurePath | None, is_new: Callable[[str], bool]) -> None:
        self.paths: list[str] = []
        self._folder = folder
        self._is_new = is_new

    def line(self, line: str) -> str:
        if (found := _DEFINITION.fullmatch(line)) and (place := self._link("", found["target"])):
            return f"{found['label']}: {place}"
        return without_folder(_INLINE.sub(self._replacement, line), self._folder)

    def _replacement(self, found: re.Match[str]) -> str:
        if found["ticks"]:
            return found[0]
        if found["path"] is not None:
            path = marked_path(found["path"])
            # Within a sentence, "[FILE: path]" may only be telling how markers work.
            return self._offered("", path) if "/" in path or _EXTENSION.search(path) else found[0]
        if found["label"] is None:
            return self._link("", found["source"] or found["address"], is_picture=bool(found["source"])) or found[0]
        target = (found["bracketed"] or found["bare"]).strip()
        is_call = found.start() and _SUBSCRIPTED.match(found.string, found.start() - 1)  # As in handlers[0](event.data)
        if is_call and not found["picture"] and "/" not in target and not _DOWNLOADS.search(target):
            return found[0]
        label = _INLINE.sub(self._replacement, found["label"]) if "](" in found["label"] else found["label"]
        unchanged = found[0].replace(found["label"], label, 1)
        return self._link(label.strip(), target, is_picture=bool(found["picture"])) or unchanged

    def _link(self, label: str, target: str, *, is_picture: bool = False) -> str:
        """What stands in for a link. Empty unless it leads to the agent's machine."""
        lines = cited[0] if (cited := _LINES.search(target)) else ""
        target, named = target.removesuffix(lines), _LINES.sub("", label.strip("`"))
        is_bare_name = re.fullmatch(r"[A-Za-z][\w-]*", target) and (named == target or lines.startswith("#"))
        if not (path := target if is_bare_name else local_path(target)):
            return ""
        shown = _within(path, self._folder)
        if named in (target, path, shown, PurePath(path).name):
            label = ""
        is_offered = _OFFER.search(label) or _DOWNLOADS.search(path) or (_DOCUMENTS.search(path) and self._is_new(path))
        if is_picture or (is_offered and not lines):
            return self._offered(label, path)
        place = _as_code(shown + lines.replace("#L", ":").replace("-L", "-"))
        return f"{label} ({place})" if label else place

    def _offered(self, label: str, path: str) -> str:
        self.paths.append(path)
        return label or _as_code(PurePath(path).name)


def marked_path(written: str) -> str:
    """The path in a marker, which is taken literally unless it is a `file:` address. Empty for a web address."""
    path = written.strip().strip("`")
    if path.startswith(("http://", "https://")):
        return ""
    return local_path(path) if path.startswith(("file:", "sandbox:")) else path


def without_folder(line: str, folder: PurePath | None) -> str:
    """Makes the paths inside `folder` relative to it, except in code spans, which may be copied and run."""
    if not folder or not folder.name or f"{folder}/" not in line:
        return line
    prefix = rf"(?<![A-Za-z0-9_./-]){re.escape(str(folder))}/(?=[\w.])"
    return re.sub(rf"{_CODE_SPAN}|{prefix}", lambda found: found[0] if found["ticks"] else "", line)


def without_markers(unfinished: str, folder: PurePath | None = None) -> str:
    """For a text that is still being written: half a marker or link at its end is hidden too."""
    *_, (last, fence) = _lines(unfinished)
    half = "" if fence else "".join(re.findall(r"!?\[[^\[\]]*(?:\]\([^()]*)?\Z", last[-1500:]))
    if half and ("](" in half or any(each.startswith(half) or half.startswith(each) for each in _OPENINGS)):
        unfinished = unfinished.removesuffix(half)
    return take_files(unfinished, folder)[0]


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
    pure = PurePath(posixpath.normpath(path))
    if not pure.is_absolute():
        return str(pure)
    return str(pure.relative_to(folder)) if folder and pure.is_relative_to(folder) else pure.name


def _as_code(text: str) -> str:
    return f"`{text.replace('`', '')}`"


def opening_of(text: str, length: int) -> str:
    """The start of a markdown text, cut at a line where possible, with any open fence closed."""
    head = text[:length]
    return with_fence_closed(head[: head.rindex("\n")] if "\n" in head[length // 2 :] else head)


def with_fence_closed(text: str) -> str:
    *_, (_, fence) = _lines(text)
    return f"{text}\n{fence}" if fence else text
