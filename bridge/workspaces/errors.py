"""Why something could not be done in a workspace. The caller chooses the words."""

from enum import StrEnum


class Reason(StrEnum):
    NO_SANDBOX = "no_sandbox"
    NO_PROGRAM = "no_program"
    NO_PROJECT = "no_project"
    PROJECT_WRITABLE = "project_writable"
    SECRET_COMMITTED = "secret_committed"
    SETUP_FAILED = "setup_failed"
    SETUP_TIMED_OUT = "setup_timed_out"
    SHARED = "shared"
    BUSY = "busy"
    NOTHING_TO_UNDO = "nothing_to_undo"
    NOTHING_TO_PUSH = "nothing_to_push"
    NO_REPOSITORY = "no_repository"
    NEEDS_SYNC = "needs_sync"
    UNRESOLVED_CONFLICT = "unresolved_conflict"
    SUBMODULE_CHANGED = "submodule_changed"
    REMOTE_REFUSED = "remote_refused"
    UNPUSHED_WORK = "unpushed_work"
    NOT_FOUND = "not_found"
    TOO_LARGE = "too_large"
    GIT_FAILED = "git_failed"
    DISK = "disk"


class WorkspaceError(Exception):
    """`detail` and `files` may hold what an agent wrote, so they are for the chat and never for the log."""

    def __init__(self, reason: Reason, detail: str = "", *, files: tuple[str, ...] = (), branch: str = "") -> None:
        super().__init__(reason.value)
        self.reason = reason
        self.detail = detail
        self.files = files
        self.branch = branch
