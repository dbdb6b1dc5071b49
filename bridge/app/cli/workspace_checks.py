"""Doctor's checks of an agent's sandbox and workspace. Each tries the real thing."""

import time
from pathlib import Path

from bridge.agents.presets import operators_file, recognise
from bridge.channel.reports import Check
from bridge.texts.operating import phrase
from bridge.workspaces.checks import problem, readable_inside
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.options import Options
from bridge.workspaces.workspace import Workspace

SECRETS = phrase("check.secrets")

_IN_THE_HOME = (".ssh", ".aws", ".gnupg", ".kube", ".netrc", ".git-credentials", ".bash_history", ".config/gh")
_LONGEST_DETAIL = 500
_SETUP_FIX = phrase("workspace.mend_setup")
_FIXES = {
    Reason.SETUP_FAILED: _SETUP_FIX,
    Reason.SETUP_TIMED_OUT: _SETUP_FIX,
    Reason.NO_PROGRAM: phrase("workspace.install_git"),
    Reason.PROJECT_WRITABLE: phrase("workspace.overlap"),
    Reason.SECRET_COMMITTED: phrase("workspace.remove_secrets"),
    Reason.GIT_FAILED: phrase("workspace.check_git"),
}


async def check_sandbox() -> Check:
    if found := await problem():
        return Check(phrase("check.sandbox"), "fail", found.summary, found.fix)
    return Check(phrase("check.sandbox"), "ok", phrase("sandbox.made"))


async def check_isolation(scratch: Path, options: Options) -> Check:
    """Tries to read private files from the very sandbox that the agent gets."""
    home, environment = options.operator_home, options.whole_environment
    transcripts = (operators_file(name, home, environment) for name in recognise(options.command)[0].transcripts)
    private = (*options.hidden, *(home / name for name in _IN_THE_HOME), *transcripts)
    try:
        read = await readable_inside(scratch, options, private)
    except WorkspaceError as error:
        return Check(SECRETS, "fail", phrase("sandbox.nothing_runs", error=error.detail), phrase("sandbox.check_paths"))
    if read:
        detail = phrase("sandbox.readable", files=", ".join(map(str, read[:5])))
        return Check(SECRETS, "fail", detail, phrase("sandbox.hide"))
    return Check(SECRETS, "ok", phrase("sandbox.private"))


async def check_workspace(workspace: Workspace) -> Check:
    started = time.monotonic()
    try:
        await workspace.prepare()
    except WorkspaceError as error:
        cause = " ".join([*error.files, error.detail[-_LONGEST_DETAIL:]]).strip()
        fix = _FIXES.get(error.reason, phrase("workspace.check_cwd"))
        return Check(
            phrase("check.workspace"),
            "fail",
            phrase("workspace.failed", reason=error.reason.replace("_", " "), error=cause),
            fix,
        )
    return Check(phrase("check.workspace"), "ok", phrase("workspace.made", seconds=f"{time.monotonic() - started:.1f}"))
