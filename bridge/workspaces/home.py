"""Puts the operator's settings into a private home, and removes transcripts from a home. All of it blocks."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from bridge.agents.json_values import object_in_config
from bridge.agents.presets import Preset, operators_file
from bridge.workspaces.files import folder_beneath, place_beneath, remove, remove_beneath
from bridge.workspaces.options import Options


@dataclass(frozen=True, slots=True)
class CopiedSettings:
    """The operator's folders that the home links to, and the text of the files that were copied."""

    folders: tuple[Path, ...]
    text: str


def copy_settings(home: Path, agent: Preset, options: Options, *, alone: bool = True) -> CopiedSettings:
    """Overwrites what the agent made of them. Unless `alone`, a process uses the home, so only missing ones are added.

    They are copies and links because bubblewrap would follow a planted link when it makes a mount point.
    """
    folders, texts = [], []
    hidden = {path.resolve() for path in options.hidden}
    for name in agent.settings:
        source, relative = operators_file(name, options.operator_home, options.whole_environment), PurePath(name)
        content: bytes | Path | None = None
        if source.is_dir():
            folders.append(content := source)
        elif source.is_file() and source.resolve() not in hidden:
            content = _shareable(source.read_bytes(), name, agent)
            texts.append(content.decode(errors="replace"))
        if not alone and os.path.lexists(home / relative):
            continue
        if content is None:
            remove_beneath(home, relative)
        else:
            place_beneath(home, relative, content)
    return CopiedSettings(tuple(folders), "\n".join(texts))


def _shareable(content: bytes, name: str, agent: Preset) -> bytes:
    only, without = agent.only_keys.get(name), agent.without_keys.get(name, ())
    if only is None and not any(key.encode() in content for key in without):
        return content
    values = object_in_config(content.decode("utf-8-sig", errors="replace"))
    kept = {key: value for key, value in values.items() if key not in without and (only is None or key in only)}
    return json.dumps(kept, indent=2).encode()


def forget_session(home: Path, agent: Preset, options: Options, session_id: str) -> None:
    """Removes whatever has the session's id as a whole part of its name. Without a sandbox, that is the operator's."""
    named = re.compile(rf"(?<![A-Za-z0-9]){re.escape(session_id)}(?![A-Za-z0-9])")
    for name in agent.transcripts:
        operators = operators_file(name, options.operator_home, options.whole_environment)
        root, relative = (home, PurePath(name)) if options.sandbox else (operators, PurePath())
        with suppress(FileNotFoundError, NotADirectoryError), folder_beneath(root, relative) as top:
            for _, folders, files, folder in os.fwalk(dir_fd=top):
                for found in filter(named.search, (*folders, *files)):
                    remove(found, folder)
                folders[:] = [each for each in folders if not named.search(each)]
