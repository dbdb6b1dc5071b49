"""Files on their way into and out of the agent's workspace, which the agent may change at any moment."""

import errno
import io
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import structlog

from bridge.media.disk import error_code, opened, replacing, storing
from bridge.media.names import stored_name
from bridge.media.pictures import check_picture
from bridge.model import AttachmentError, OutboundFile, Problem

log = structlog.get_logger()

COPIES = ".dingbridge"  # The folder in a workspace that holds the agent's copies of attachments.

_PIECE = 256 << 10
_CREDENTIALS = re.compile(
    r"""(?:\A|/)(?:
        \.env[^/]* | \.(?:git|ssh|aws|azure|gnupg|kube|docker) | \.config/(?:gcloud|gh)
      | [._]netrc | \.(?:npmrc|pypirc|pgpass|htpasswd|git-credentials|my\.cnf|vault-token)
      | \.qwen/settings\.json | oauth_creds\.json | opencode/auth\.json | \.?credentials\.json
      | id_(?:rsa|dsa|ecdsa|ed25519)
    )(?:/|\Z) | \.(?:env|p12|pfx|jks|keystore|kdbx|tfstate)\Z""",
    re.VERBOSE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n){1,4}[A-Za-z0-9+/]{4}")


class AgentFolder(Protocol):
    @property
    def folder(self) -> Path:
        """Where the agent works, as it names it."""

    def open_folder(self, *, attachments: bool = False) -> AbstractContextManager[int]:
        """A descriptor of that folder, or of the one that holds the agent's `.dingbridge` on the host."""


@dataclass(frozen=True, slots=True)
class PlainFolder:
    """A folder that the operator named, so the way to it is trusted."""

    folder: Path

    def open_folder(self, *, attachments: bool = False) -> AbstractContextManager[int]:
        return opened(self.folder, folder=True)


def copy_to_workspace(workspace: AgentFolder, conversation: str, files: Iterable[Path]) -> dict[Path, Path]:
    """Gives the agent copies of its own, which any account that can enter the workspace can read.

    Returns each file's copy, and leaves out those that could not be made.
    """
    made = {}
    with _logging_failure(), workspace.open_folder(attachments=True) as root, _made_folder(COPIES, root) as copies:
        _place(io.BytesIO(b"*\n"), ".gitignore", copies)
        with _made_folder(conversation, copies) as folder:
            for file in files:
                with _logging_failure(), file.open("rb") as original:
                    _place(original, file.name, folder)
                    made[file] = workspace.folder / COPIES / conversation / file.name
    return made


def remove_copies(workspace: AgentFolder, conversation: str) -> None:
    """Removes what it can; an agent under another account may have left files that it cannot."""
    with (
        suppress(OSError),
        workspace.open_folder(attachments=True) as root,
        opened(COPIES, root, folder=True) as copies,
    ):
        if _is_symlink(conversation, copies):
            os.unlink(conversation, dir_fd=copies)
        else:
            shutil.rmtree(conversation, ignore_errors=True, dir_fd=copies)


def take_from_workspace(
    workspace: AgentFolder, conversation: str, requested: str, folder: Path, max_bytes: int
) -> OutboundFile:
    """Snapshots a file that the agent named into `folder`, so that what was checked is what is sent."""
    with ExitStack() as stack:
        try:
            source = _open_requested(stack, workspace, conversation, requested)
        except (ValueError, FileNotFoundError, NotADirectoryError):
            raise AttachmentError(Problem.NOT_FOUND) from None
        except OSError as error:
            problem = Problem.NOT_FOUND if error.errno == errno.ENAMETOOLONG else Problem.NOT_ALLOWED
            raise AttachmentError(problem, error_code(error)) from None
        name = Path(requested).name
        snapshot = folder / stored_name(name, "", time.time())
        with storing():
            _snapshot(source, snapshot, max_bytes)
    try:
        return OutboundFile(snapshot, name, check_picture(snapshot, sys.maxsize).is_picture)
    except AttachmentError:
        return OutboundFile(snapshot, name)


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.error("media.copy_failed", detail=error.strerror)


@contextmanager
def _made_folder(name: str, parent: int) -> Iterator[int]:
    with suppress(FileNotFoundError):
        if _is_symlink(name, parent):
            os.unlink(name, dir_fd=parent)
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    with opened(name, parent, folder=True) as folder:
        status = os.fstat(folder)
        if status.st_uid == os.geteuid() and status.st_mode & 0o755 != 0o755:
            os.fchmod(folder, stat.S_IMODE(status.st_mode) | 0o755)
        yield folder


def _is_symlink(name: str, parent: int) -> bool:
    return stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode)


def _place(original: BinaryIO, name: str, folder: int) -> None:
    if _is_intact(original, name, folder):
        return
    original.seek(0)
    with replacing(name, folder) as copy:
        shutil.copyfileobj(original, copy, _PIECE)
        os.fchmod(copy.fileno(), 0o644)


def _is_intact(original: BinaryIO, name: str, folder: int) -> bool:
    """Compares the bytes, since an edit can keep both the size and the time."""
    with suppress(OSError), opened(name, folder) as copy:
        status = os.fstat(copy)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_mode & stat.S_IROTH:
            while (piece := original.read(_PIECE)) == os.read(copy, _PIECE):
                if not piece:
                    return True
    return False


def _open_requested(stack: ExitStack, workspace: AgentFolder, conversation: str, requested: str) -> int:
    root = workspace.folder.resolve()
    real = Path(os.path.realpath(root / requested))
    if real == root or not real.is_relative_to(root):
        raise AttachmentError(Problem.OUTSIDE_WORKSPACE)
    inside = real.relative_to(root)
    # Folded, because macOS finds ".ENV" and ".env" alike.
    folded = inside.as_posix().casefold()
    if COPIES in folded.removeprefix(f"{COPIES}/{conversation}/").split("/"):
        raise AttachmentError(Problem.NOT_ALLOWED, "in the folder of another conversation")
    if _CREDENTIALS.search(folded) or _CREDENTIALS.search(Path(requested).name.casefold()):
        raise AttachmentError(Problem.NOT_ALLOWED, "named like a credential")
    # The path had no symlink left in it, so one met now was swapped in, and is refused.
    parent = stack.enter_context(workspace.open_folder(attachments=inside.parts[0] == COPIES))
    for name in inside.parts[:-1]:
        parent = stack.enter_context(opened(name, parent, folder=True))
    source = stack.enter_context(opened(inside.name, parent))
    # Links are counted by name: an open file whose name here is gone has one link, and that may be outside.
    named = os.lstat(inside.name, dir_fd=parent)
    if not stat.S_ISREG(named.st_mode) or named.st_nlink != 1 or not os.path.samestat(named, os.fstat(source)):
        raise AttachmentError(Problem.NOT_ALLOWED, "not a regular file with one name")
    if _PRIVATE_KEY.search(os.pread(source, 16 << 10, 0)):
        raise AttachmentError(Problem.NOT_ALLOWED, "holds a private key")
    return source


def _snapshot(source: int, target: Path, max_bytes: int) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with opened(target.parent, folder=True) as folder:
        with replacing(target.name, folder) as copy:
            # The file may still be growing.
            while (size := max(os.fstat(source).st_size, copy.tell())) <= max_bytes:
                if not copy.write(os.read(source, _PIECE)):
                    break
            else:
                raise AttachmentError(Problem.TOO_LARGE, f"{size} bytes")
            copy.flush()
            os.fsync(copy.fileno())
        os.fsync(folder)
