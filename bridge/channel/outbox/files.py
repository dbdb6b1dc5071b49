"""Files on their way from an agent to the outbox. Everything here blocks."""

import mimetypes
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

import pybase64

from bridge.channel.settings import CoreSettings
from bridge.media.disk import storing, sync_to_disk
from bridge.media.pictures import check_picture
from bridge.media.workspace import AgentFolder, take_from_workspace
from bridge.model import AttachmentError, OutboundFile, Problem, conversation_key

FILES_PER_ANSWER = 20


def save_outgoing(folder: Path, name: str, content: bytes) -> OutboundFile:
    """Keeps a file for the outbox. It counts as a picture only if its bytes say so."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / secrets.token_hex(8)
    path.write_bytes(content)
    sync_to_disk(path)
    try:
        mime_type = check_picture(path, 1 << 31).mime_type
    except AttachmentError:
        return OutboundFile(path, name)
    return OutboundFile(
        path, name if PurePath(name).suffix else f"{name}.{mime_type.partition('/')[2]}", is_picture=True
    )


@dataclass(frozen=True, slots=True)
class AgentFiles:
    """Takes the files of one conversation's agent. Each method raises `AttachmentError` for one that may not go."""

    settings: CoreSettings
    conversation_id: int
    workspace: AgentFolder | None

    @property
    def _out(self) -> Path:
        return self.settings.media_folder(self.conversation_id) / "out"

    def take(self, requested: str) -> OutboundFile:
        if not (workspace := self.workspace):
            raise AttachmentError(Problem.NOT_SHARED)
        # A daemon names its own workspace, which the config check may never have seen.
        files_dir = self.settings.files_dir
        is_exposed = files_dir.is_relative_to(workspace.folder) and "\0" not in requested
        if is_exposed and Path(os.path.realpath(workspace.folder / requested)).is_relative_to(files_dir):
            raise AttachmentError(Problem.NOT_ALLOWED)
        key, most = conversation_key(self.conversation_id), self.settings.limits.outgoing_file_bytes
        file = take_from_workspace(workspace, key, requested, self._out, most)
        if self.settings.secrets.are_in(file.path.read_bytes()):
            file.path.unlink()
            raise AttachmentError(Problem.HOLDS_SECRET)
        return file

    def changed_since(self, moment: float, requested: str) -> bool:
        with suppress(OSError, ValueError):
            return bool(self.workspace and (self.workspace.folder / requested).lstat().st_mtime >= moment)
        return False

    def save(self, name: str, content: bytes, mime_type: str = "") -> OutboundFile:
        if len(content) > self.settings.limits.outgoing_file_bytes:
            raise AttachmentError(Problem.TOO_LARGE)
        if self.settings.secrets.are_in(content):
            raise AttachmentError(Problem.HOLDS_SECRET)
        if not PurePath(name).suffix and not mime_type.startswith("image/"):
            known_as = (mime_type, mime_type.replace("/", "/x-"))  # Python lists WAV under the second.
            name += next(filter(None, map(mimetypes.guess_extension, known_as)), "")
        with storing():
            return save_outgoing(self._out, name, content)

    def decode(self, name: str, base64: str, mime_type: str, *, must_be_picture: bool = False) -> OutboundFile:
        try:
            file = self.save(name, pybase64.b64decode(base64), mime_type)
        except ValueError:
            raise AttachmentError(Problem.DAMAGED) from None
        if must_be_picture and not file.is_picture:
            file.path.unlink()
            raise AttachmentError(Problem.NOT_A_PICTURE)
        return file
