"""An operator's machine in a scratch folder: a home, a project, a server's repository and the bridge's state."""

import os
import subprocess
from dataclasses import replace

import pytest

from bridge.workspaces.errors import WorkspaceError
from bridge.workspaces.options import Options, Owner
from bridge.workspaces.running import run
from bridge.workspaces.workspaces import Workspaces

ALICE = Owner("team", "group1", "alice", "Backend", "Alice")
BOB = Owner("team", "group1", "bob", "Backend", "Bob")
POEM = "".join(f"line {number}\n" for number in range(1, 21))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(str(path) for path in paths if ".git" not in path.parts)


async def refusal(work):
    with pytest.raises(WorkspaceError) as raised:
        await work
    return raised.value


class Site:
    def __init__(self, folder, sandbox=False):
        self.folder, self.sandbox = folder, sandbox
        self.home, self.project, self.state = folder / "home", folder / "project", folder / "state"
        self.root = self.state / "workspaces"
        for each in (self.home, self.project, self.state):
            each.mkdir(parents=True)
        write(self.home, {".gitconfig": "[user]\nname = Operator\nemail = operator@example.com\n"})
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}

    def git(self, *arguments, cwd=None):
        command = ["git", "-c", "protocol.file.allow=always", "-c", "core.quotePath=false", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd or self.project, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, files, cwd=None):
        cwd = cwd or self.project
        write(cwd, files)
        if not (cwd / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main", cwd=cwd)
        self.git("add", "--all", cwd=cwd)
        self.git("commit", "--quiet", "--message=Change", cwd=cwd)

    def add_server(self):
        """A bare repository, named origin, that prints a link as GitLab does."""
        server = self.folder / "server.git"
        self.git("clone", "--quiet", "--bare", self.project, server)
        self.git("remote", "add", "origin", server)
        hook = '#!/bin/sh\nread old new ref\necho "  https://git.example.com/merge_requests/new?source=$ref"\n'
        write(server, {"hooks/post-receive": hook})
        (server / "hooks/post-receive").chmod(0o755)
        return server

    def options(self, **changes):
        usual = Options("main", self.project, ("sh",), self.environment, sandbox=self.sandbox, hidden=(self.state,))
        return replace(usual, **changes)

    def workspaces(self, **changes):
        return Workspaces(self.root, self.options(**changes))

    async def workspace(self, owner=ALICE, **changes):
        workspace = self.workspaces(**changes).get(owner)
        await workspace.prepare()
        return workspace


async def shell(workspace, script):
    """Runs the script as the agent, whose command must be a shell."""
    return await run(await workspace.launch(), timeout=60, feed=script.encode())


async def printed(workspace, script):
    done = await shell(workspace, f"set -e\n{script}")
    assert done.code == 0, done.errors
    return done.output.decode().strip()


async def turn(workspace, script):
    """A turn in which the agent runs the script. Returns the files that it changed."""
    async with workspace.turn():
        await printed(workspace, script)
        return await workspace.checkpoint()


async def quiet_turn(workspace):
    """A turn that uses no tool. Returns how it started."""
    async with workspace.turn() as start:
        await workspace.checkpoint(used_tools=False)
        return start
