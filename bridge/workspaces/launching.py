"""Decides how an agent, or a command in its place, is started in a workspace. All of it blocks."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from bridge.agents.presets import recognise
from bridge.agents.protocol import Launch
from bridge.media.workspace import COPIES
from bridge.workspaces.environment import named_files, sandbox_environment
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import make_beneath, remove
from bridge.workspaces.home import copy_settings
from bridge.workspaces.installations import Installations
from bridge.workspaces.layout import Layout, project_copy
from bridge.workspaces.options import Options
from bridge.workspaces.sandbox import OwnMount, SandboxView, bubblewrap, exists

# When the machine runs out of memory, the kernel ends an agent's process first. One process can take only its share.
_LIMITED = 'echo 1000 > /proc/self/oom_score_adj; ulimit -d "$0" 2> /dev/null; exec "$@"'


def agent_command(options: Options, folder: Path) -> tuple[str, ...]:
    """The agent's command. A relative program is the checkout's if it has one, and otherwise the operator's."""
    name, *arguments = options.command
    if "/" not in name:
        program = shutil.which(name, path=options.whole_environment.get("PATH", os.defpath))
    else:
        program = shutil.which(folder / name) or shutil.which(options.cwd / name)
    if program is None:
        raise WorkspaceError(Reason.NO_PROGRAM, name)
    return (str(Path(program).absolute()), *arguments)


def launch_in(
    layout: Layout, options: Options, folder: Path, command: Sequence[str], *, alone: bool, project: Path | None = None
) -> Launch:
    """`alone` says that no other process uses the workspace, so its /tmp and settings may go. `project` is hidden."""
    agent, _ = recognise(options.command)
    if not options.sandbox:
        return Launch(tuple(command), folder, options.whole_environment | agent.new_password())
    settings = copy_settings(layout.home, agent, options, alone=alone)
    environment = sandbox_environment(options, agent, layout.home, settings.text) | agent.new_password()
    write = options.allow_write if options.private else (options.cwd, *options.allow_write)
    asked_for = {path.resolve() for path in (*options.allow_read, *write)}
    projects = (project or options.cwd, *options.other_projects) if options.private else ()
    personal = (options.operator_home, Path.home(), *projects)
    view = SandboxView(
        own=tuple(_own_parts(layout, options, alone)),
        read=(*_installations(options, write), *settings.folders, *named_files(environment), *options.allow_read),
        write=write,
        hidden=(*(path for path in personal if path.resolve() not in asked_for), *options.hidden, layout.root),
        protected=tuple(_run_outside(options)),
        network=True,
    )
    memory = options.memory_bytes or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    limited = ("/bin/sh", "-c", _LIMITED, str(memory // 1024))
    # bubblewrap itself starts in "/", where no relative path in the environment can reach what an agent wrote.
    return Launch((*bubblewrap(view), "--chdir", str(folder), *limited, *command), Path("/"), environment)


def _run_outside(options: Options) -> Iterator[Path]:
    """The bridge's own code, and what the operator's git runs. Either may lie in a folder that the agent writes."""
    yield from (Path(sys.prefix).resolve(), Path(__file__).resolve().parents[1])
    if not options.private:
        git = options.cwd.resolve() / ".git"
        yield from [git] if git.is_file() else (git / name for name in ("config", "hooks", "modules"))


def _own_parts(layout: Layout, options: Options, alone: bool) -> Iterator[OwnMount]:
    yield OwnMount(layout.home, writable=True)
    yield OwnMount(layout.tools)
    if options.private:
        checkout = (OwnMount(layout.work, writable=True), OwnMount(project_copy(layout.root, options.agent)))
        yield from (part for part in checkout if exists(part.path))
    else:
        shared = options.cwd.resolve()
        make_beneath(shared, PurePath(COPIES))
        make_beneath(layout.attachments, PurePath(COPIES))
        yield OwnMount(layout.attachments / COPIES, writable=True, inside=shared / COPIES)
    if alone:
        remove(layout.temporary)
    layout.temporary.mkdir(exist_ok=True)
    # On disk, so that they take no memory. New each time, since bubblewrap may make mount points in them.
    for inside in ("/tmp", "/dev/shm"):
        yield OwnMount(Path(tempfile.mkdtemp(dir=layout.temporary)), writable=True, inside=Path(inside))


def _installations(options: Options, write: Sequence[Path]) -> Iterator[Path]:
    search_path = options.whole_environment.get("PATH", os.defpath)
    installed = Installations(search_path, (options.operator_home, Path.home()), [path.resolve() for path in write])
    yield from installed.of_search_path()
    for name in (options.command[0], *options.programs):
        yield from installed.of_program(options.cwd / name if "/" in name else installed.locate(name))
    for argument in options.command[1:]:
        if argument.startswith("/"):
            yield from installed.of_file(Path(argument))
