"""Which files of a workspace an agent may read or edit unasked. These functions read the disk."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

# Editing one of these makes something run, which /undo cannot take back, or changes what /undo covers.
_NEEDS_APPROVAL = re.compile(
    r"""(?:\A|/)(?:
        # Git and its hooks. A file named HEAD can turn any folder into a repository with a config of its own.
        \.git | \.git(?:attributes|modules|config|ignore|hooks) | HEAD\Z | \.lfsconfig
      | \.husky | \.pre-commit-config\.ya?ml | \.?lefthook[^/]*
        # The agents' settings, and what they load as they start.
      | \.(?:qwen|claude|gemini|codex|opencode|cursor|kimi|qoder|augment|goose|copilot|agents|vscode)
      | \.mcp\.json | \.lsp\.json | opencode\.jsonc? | bunfig\.toml | \.npmrc
      | \.envrc | \.env(?!\.(?:example|sample|template)\Z)(?:\.[^/]*)?
        # Programs that an agent's formatter or linter runs after an edit.
      | \.(?:prettier|eslint)rc[^/]* | (?:prettier|eslint)\.config\.\w+
        # What a server runs after a push.
      | \.github/(?:hooks|workflows) | \.gitlab-ci\.ya?ml
    )(?:/|\Z)""",
    re.VERBOSE | re.IGNORECASE,
)


def place_in(folder: Path, path: str) -> Path | None:
    """None if it is outside. A link or a `..` may lead elsewhere in the sandbox than here, so neither is followed."""
    whole = folder / path
    with suppress(OSError, ValueError):
        if whole.is_relative_to(folder) and Path(os.path.realpath(whole)) == whole:
            return whole
    return None


def are_ordinary(folder: Path, files: Sequence[Path]) -> bool:
    """Whether each is a plain file, or none yet, that neither git nor an agent obeys."""
    try:
        linked = list(_linked_settings(folder))
        return all(
            _is_plain(file)
            and not _NEEDS_APPROVAL.search(file.relative_to(folder).as_posix())
            and not any(map(file.is_relative_to, linked))
            for file in files
        )
    except (OSError, ValueError):
        return False


def _is_plain(file: Path) -> bool:
    """A folder may hold files that need approval, and a hard link may be another name for one."""
    try:
        found = file.lstat()
    except FileNotFoundError:
        return True
    return stat.S_ISREG(found.st_mode) and found.st_nlink == 1


def _linked_settings(folder: Path) -> Iterator[Path]:
    """Where the settings really are, in a project that has, say, `.qwen/settings.json` as a link."""
    for entry in folder.iterdir():
        if _NEEDS_APPROVAL.search(entry.name):
            inner = entry.iterdir() if not entry.is_symlink() and entry.is_dir() else ()
            yield from (Path(os.path.realpath(each)) for each in (entry, *inner) if each.is_symlink())
