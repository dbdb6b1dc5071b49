"""Keeping the server's paths from those who come by a share link."""

import re
from collections.abc import Iterable
from pathlib import Path

_START = r"(?<![A-Za-z0-9_.~-])"
_PATH = re.compile(rf"(?:…|{_START}(?<![:/]))/[^\s'\"`()\[\]<>,;，。；]*")


class PathHider:
    """Shortens a path to its last part."""

    def __init__(self, folders: Iterable[Path]) -> None:
        names = sorted((str(folder) for folder in folders if folder.name), key=len, reverse=True)
        self._folders = re.compile(rf"{_START}(?:{'|'.join(map(re.escape, names))})(?![A-Za-z0-9_-])")

    def in_words(self, text: str) -> str:
        """Only paths in the server's own folders, since an answer may well be about `/etc/hosts` or `/api/users`."""

        def shorten_ours(path: re.Match[str]) -> str:
            return _shortened(path) if path[0].startswith("…") or "/.dingbridge/" in path[0] else path[0]

        return _PATH.sub(shorten_ours, self._folders.sub("…", text))

    def in_action(self, text: str) -> str:
        """Every absolute path in a tool call or a request."""
        return _PATH.sub(_shortened, self._folders.sub("…", text))


def _shortened(path: re.Match[str]) -> str:
    folder, _, name = path[0].rstrip("/").rpartition("/")
    return f"…/{name}" if folder else path[0]
