"""`dingbridge ask`."""

import json
import os
import stat
import sys
import time
from base64 import b64encode
from pathlib import Path
from typing import Any, BinaryIO

import click

from bridge.app.admin_client import AdminError, call
from bridge.app.cli.common import config_option, json_option
from bridge.app.config_file import ConfigFile

_LARGEST_INPUT = 20_000_000
_ONE_WAIT = 10
_TIMED_OUT = 3


@click.command()
@click.argument("text", default="")
@click.option("--user", metavar="ID", help="Answer in this user's DM.")
@click.option("--group", metavar="ID", help="Answer in this group.")
@click.option("--file", "files", type=click.File("rb"), multiple=True, help="A file or picture. Can be repeated.")
@click.option("--mention", metavar="ID", multiple=True, help="Mention this person in the group. Can be repeated.")
@click.option("--channel", help="Needed if there are several.")
@click.option("--agent", help="One of the agents that the chat offers.")
@click.option("--key", help="A second call with this key starts nothing, and reports on the first.")
@click.option("--wait", is_flag=True, help="Wait for the answer, and print it.")
@click.option("--timeout", type=click.FloatRange(0, 86400, min_open=True), default=3600, help="Seconds to wait.")
@config_option
@json_option
def ask(
    text: str, files: tuple[BinaryIO, ...], wait: bool, timeout: float, config: Path, as_json: bool, **options: Any
) -> None:
    """Have the agent work on TEXT and answer in a chat. What is piped in goes along as data; "-" reads TEXT from there.

    Exits 0 once it is recorded or, with --wait, answered; 1 if it failed; 2 on a mistake; 3 if the wait timed out.
    """
    state_dir, room, contents = ConfigFile(config).state_dir(), _LARGEST_INPUT, []
    has_input = text == "-" or _is_piped()
    for file in (*files, *([sys.stdin.buffer] if has_input else [])):
        contents.append(file.read(room + 1))
        if (room := room - len(contents[-1])) < 0:
            raise AdminError(f"the files and the input are over {_LARGEST_INPUT // 1_000_000} MB together", 2)
    named = [(Path(file.name).name, content) for file, content in zip(files, contents, strict=False)]
    piped = ""
    try:
        piped = contents[-1].decode("utf-8-sig") if has_input else ""
    except UnicodeDecodeError:
        if text == "-":
            raise AdminError("the text on standard input is not UTF-8", 2) from None
        named.append(("input", contents[-1]))
    encoded = [{"name": _repaired(name), "base64": b64encode(content).decode()} for name, content in named]
    words = {"text": piped} if text == "-" else {"text": _repaired(text), "data": piped}
    result = call(state_dir, "ask", {**options, **words, "files": encoded})
    if wait:
        result = _waited_for(result, state_dir, time.monotonic() + timeout)
    del result["id"]
    if (
        shown := json.dumps(result, ensure_ascii=False, indent=2)
        if as_json
        else result["answer" if wait else "reference"]
    ):
        click.echo(shown)
    if wait:
        _exit_unless_answered(result)


def _is_piped() -> bool:
    """A terminal, or the socket that some services leave open, would never come to an end."""
    mode = os.fstat(sys.stdin.fileno()).st_mode if sys.stdin else 0
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def _repaired(argument: str) -> str:
    return os.fsencode(argument).decode(errors="replace")


def _waited_for(result: dict[str, Any], state_dir: Path, deadline: float) -> dict[str, Any]:
    """The turn is stored, so the wait goes on through a restart. An answer is not held back for a chat that is down."""
    # A quick turn may have ended before the first look, with its answer still on the way.
    is_awaited = "pending" in (result["state"], result["delivery"])
    while is_awaited and (left := deadline - time.monotonic()) > 0:
        try:
            result = call(state_dir, "ask.result", {"id": result["id"], "wait": min(left, _ONE_WAIT)})
            is_awaited = result["state"] == "pending"
        except AdminError:
            time.sleep(min(left, 0.5))
    return result


def _exit_unless_answered(result: dict[str, Any]) -> None:
    reference = result["reference"]
    if result["state"] == "pending":
        click.echo(f"{reference} has not ended yet. It goes on, and its answer will go to the chat.", err=True)
        sys.exit(_TIMED_OUT)
    if result["outcome"]:
        raise AdminError(f"{reference} ended as {result['outcome']}; see `dingbridge trace {reference}`")
    if result["delivery"] == "undeliverable":
        raise AdminError(f"the chat did not take the answer; see `dingbridge trace {reference}`")
