"""An agent's command line, as typed in one folder to be run in another."""

import shlex
from os.path import abspath, expanduser, isfile

import click


def agent_command(context: click.Context, option: click.Parameter, line: str | None) -> tuple[str, ...] | None:
    """A click callback. The agent starts in its workspace, so paths from here are made absolute."""
    if line is None:
        return None
    try:
        program, *arguments = shlex.split(line) or [""]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not program:
        raise click.BadParameter("it is empty")
    return (_absolute(program) if "/" in program else program, *map(_argument, arguments))


def _absolute(path: str) -> str:
    return abspath(expanduser(path))  # noqa: PTH100, PTH111  Path's own can raise.


def _argument(word: str) -> str:
    """A bare word such as `acp` is a subcommand, even beside a file of that name."""
    is_file = ("." in word or "/" in word) and isfile(_absolute(word))  # noqa: PTH113
    return _absolute(word) if is_file else word
