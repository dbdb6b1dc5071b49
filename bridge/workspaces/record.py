"""What the bridge remembers of a workspace, in a file that no agent can reach."""

from pydantic import BaseModel, ConfigDict, ValidationError

from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import write_durably
from bridge.workspaces.layout import Layout
from bridge.workspaces.options import Owner


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Version(_Stored):
    """The project at one moment. `tree` is the commit's, with the files of each submodule in that one's place.

    `committed` is false for a plain folder, whose commit is our own. `subfolder` is where in the tree `cwd` lies.
    """

    commit: str
    tree: str
    branch: str = "main"
    committed: bool = False
    subfolder: str = ""
    submodules: tuple[str, ...] = ()


class Checkpoint(_Stored):
    """The checkout's files as a git tree, the version that they started from, and the files that a merge left open."""

    tree: str
    base: Version
    conflicts: tuple[str, ...] = ()


class LastPush(_Stored):
    branch: str
    commit: str
    checkpoint: Checkpoint
    link: str | None = None


class Record(_Stored):
    """`current` is None until there is a checkout. `rewriting` says that the files may not match `current` yet."""

    agent: str
    owner: Owner
    sandbox: bool
    created: float
    current: Checkpoint | None = None
    earlier: list[Checkpoint] = []
    rewriting: bool = False
    set_up: bool = False
    pushed: LastPush | None = None
    branches_made: int = 0


def load(layout: Layout) -> Record | None:
    try:
        return Record.model_validate_json(layout.record.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError:
        raise WorkspaceError(Reason.DISK, f"{layout.record} is damaged") from None


def store(layout: Layout, record: Record) -> None:
    write_durably(layout.record, record.model_dump_json().encode())
