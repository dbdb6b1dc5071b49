"""Matching a command against the operator's `allow_commands`. No I/O."""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

_PLAIN_WORD = r"""(?:[\w@%+=:,./*?~^\[\]-]|'[^'\n]*'|"[^"$`\\!\n]*")++"""
_SIMPLE_COMMAND = re.compile(rf"{_PLAIN_WORD}(?: +{_PLAIN_WORD})*+")
# `..`, or a glob that a shell may expand to it.
_PARENT_FOLDER = re.compile(r"(?:\A|[/=:])\.(?:\.|[*?\[][^/]*|\.\*+)(?:/|\Z)")
_LONGEST_MATCHED = 2000


def is_listed(command: str, patterns: Sequence[str]) -> bool:
    """A `*` stands for plain arguments only. Anything more, such as a chain, must be listed exactly as it is."""
    if (command := command.strip(" \n")) in patterns:
        return bool(command)
    if len(command) > _LONGEST_MATCHED or not _SIMPLE_COMMAND.fullmatch(command):
        return False
    if any(map(_PARENT_FOLDER.search, shlex.split(command))):
        return False
    return any(_matches(command, pattern) for pattern in patterns)


def _matches(command: str, pattern: str) -> bool:
    """The first words are compared apart, so that `make*` passes neither `make=1 rm x` nor another program."""
    first, wanted_first = command.partition(" ")[0], pattern.partition(" ")[0]
    if first != wanted_first and ("=" in first or not _fits(first, wanted_first)):
        return False
    return _fits(command, pattern) or command == pattern.removesuffix(" *")


def _fits(text: str, pattern: str) -> bool:
    only_stars = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    return fnmatchcase(text, only_stars)
