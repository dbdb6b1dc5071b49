"""The command line of the demo. `dingbridge --help` loads this file, so the rest is imported on use."""

import shutil
import sys
from pathlib import Path

import click

from bridge.app.setup.command_line import agent_command

BUILT_IN_AGENT = (sys.executable, "-P", "-m", "bridge.app.demo.agent")


def _installed_agent(context: click.Context, option: click.Parameter, line: str | None) -> tuple[str, ...]:
    command = agent_command(context, option, line) or BUILT_IN_AGENT
    if not shutil.which(command[0]):
        raise click.BadParameter(f"there is no program {command[0]!r}; give its full path, or add its folder to PATH")
    return command


def _regular_files(context: click.Context, argument: click.Parameter, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """A pipe has no size, and would be sent as an empty file."""
    for path in paths:
        if not path.is_file():
            raise click.BadParameter(f"{click.format_filename(path)} is not a regular file; save it as one first")
    return paths


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path), callback=_regular_files)
@click.option("--text", default="", help="The words to send with the files.")
@click.option("--agent", metavar="COMMAND", callback=_installed_agent, help='Your own ACP agent, such as "qwen --acp".')
@click.option("--no-sandbox", is_flag=True, help="Let your own agent read and change all that this account can.")
@click.option("--once", is_flag=True, help="Exit after the answer, even on a terminal.")
@click.option("--config", expose_value=False, hidden=True)  # Every command takes it; this one makes its own.
def demo(files: tuple[Path, ...], text: str, agent: tuple[str, ...], no_sandbox: bool, once: bool) -> None:
    """Try the bridge with no account, key or network.

    Sends FILES, or sample pictures, from a simulated chat through the real bridge to an agent, and prints
    the exchange. On a terminal it then stays up with a link to the web console. Exits 0 only if the answer came back.
    """
    from bridge.app.demo.exchange import run

    # The built-in agent runs no tools, so the plain demo needs no bubblewrap.
    sandbox = agent != BUILT_IN_AGENT and not no_sandbox
    sys.exit(0 if run(files, text, agent, sandbox=sandbox, stay=sys.stdout.isatty() and not once) else 1)
