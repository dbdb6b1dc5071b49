"""Doctor's checks of an agent's sandbox and workspace. Each tries the real thing."""

import time
from pathlib import Path

from bridge.agents.presets import operators_file, recognise
from bridge.channel.reports import Check
from bridge.workspaces.checks import problem, readable_inside
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.options import Options
from bridge.workspaces.workspace import Workspace

SECRETS = "cannot read our secrets"

_IN_THE_HOME = (".ssh", ".aws", ".gnupg", ".kube", ".netrc", ".git-credentials", ".bash_history", ".config/gh")
_LONGEST_DETAIL = 500
_SETUP_FIX = "Mend `setup`. It runs in the sandbox, so add the files that it needs to allow_read."
_FIXES = {
    Reason.SETUP_FAILED: _SETUP_FIX,
    Reason.SETUP_TIMED_OUT: _SETUP_FIX,
    Reason.NO_PROGRAM: "Install git.",
    Reason.PROJECT_WRITABLE: "No agent's allow_write or shared cwd may overlap this project's repository.",
    Reason.SECRET_COMMITTED: "Keep the bridge's .env out of the repository, and replace the secrets that were in it.",
    Reason.GIT_FAILED: "Check that `git status` works in cwd under this account, with git 2.31 or newer.",
}


async def check_sandbox() -> Check:
    if found := await problem():
        return Check("sandbox", "fail", found.summary, found.fix)
    return Check("sandbox", "ok", "bubblewrap made one")


async def check_isolation(scratch: Path, options: Options) -> Check:
    """Tries to read private files from the very sandbox that the agent gets."""
    home, environment = options.operator_home, options.whole_environment
    transcripts = (operators_file(name, home, environment) for name in recognise(options.command)[0].transcripts)
    private = (*options.hidden, *(home / name for name in _IN_THE_HOME), *transcripts)
    try:
        read = await readable_inside(scratch, options, private)
    except WorkspaceError as error:
        return Check(
            SECRETS, "fail", f"nothing runs in its sandbox: {error.detail}", "Check allow_read and allow_write."
        )
    if read:
        detail = f"from its sandbox, these could be read: {', '.join(map(str, read[:5]))}"
        return Check(SECRETS, "fail", detail, "Take their folder out of allow_read and allow_write, or move them.")
    tried = "the config, .env, the state, the keys in this account's home or another workspace"
    return Check(SECRETS, "ok", f"a command in its sandbox could not read {tried}")


async def check_workspace(workspace: Workspace) -> Check:
    started = time.monotonic()
    try:
        await workspace.prepare()
    except WorkspaceError as error:
        cause = " ".join([*error.files, error.detail[-_LONGEST_DETAIL:]]).strip()
        fix = _FIXES.get(error.reason, "Check cwd, and that the temporary folder has room for a copy of it.")
        return Check("workspace", "fail", f"{error.reason.replace('_', ' ')}: {cause}", fix)
    return Check("workspace", "ok", f"a throwaway one was made in {time.monotonic() - started:.1f} s")
