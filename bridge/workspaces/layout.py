"""Where the parts of a workspace are on disk."""

from dataclasses import dataclass
from pathlib import Path

from bridge.workspaces.options import digest

WORKSPACES = "workspaces"  # The folder in `state_dir` that holds them all.
# Written anew for each process: in its workspace's `tools`, or in `state_dir` if it has no workspace.
QWEN_DEFAULTS = "qwen-defaults.json"


def project_copy(root: Path, agent: str) -> Path:
    """The bare repository from which an agent's checkouts borrow the project's history. Sandboxes only read it."""
    return root / ".projects" / f"{digest(agent)}.git"


def spare_login(root: Path, login: Path) -> Path:
    """Holds the tokens that would take over from those in one of the operator's login files."""
    return root / ".logins" / digest(str(login))


@dataclass(frozen=True, slots=True)
class Layout:
    """`root` holds all workspaces. Only the bridge can write `folder`, so no agent can replace one of these parts."""

    root: Path
    key: str

    @property
    def folder(self) -> Path:
        return self.root / self.key

    @property
    def work(self) -> Path:
        """The checkout. The agent writes it."""
        return self.folder / "work"

    @property
    def home(self) -> Path:
        """The agent writes it."""
        return self.folder / "home"

    @property
    def temporary(self) -> Path:
        """Holds each sandbox's /tmp."""
        return self.folder / "tmp"

    @property
    def attachments(self) -> Path:
        """Holds the `.dingbridge` that a sandbox shows in a shared folder."""
        return self.folder / "attachments"

    @property
    def tools(self) -> Path:
        """The bridge writes it, and the agent reads it."""
        return self.folder / "tools"

    @property
    def checkpoints(self) -> Path:
        """A git directory that the agent never sees."""
        return self.folder / "checkpoints.git"

    @property
    def excludes(self) -> Path:
        """The patterns of files that are no part of a checkpoint, besides those that the project ignores."""
        return self.folder / "excludes"

    @property
    def given_logins(self) -> Path:
        """The login files as they were last put into the home."""
        return self.folder / "logins"

    @property
    def record(self) -> Path:
        return self.folder / "workspace.json"

    @property
    def restored(self) -> Path:
        """Work from a backup, until it has been merged into the checkout."""
        return self.folder / "restored.bundle"

    @property
    def operation_lock(self) -> Path:
        return self.root / ".locks" / self.key

    @property
    def turn_lock(self) -> Path:
        """Running turns share it. What must not happen during a turn takes it alone."""
        return self.root / ".locks" / f"{self.key}.turn"
