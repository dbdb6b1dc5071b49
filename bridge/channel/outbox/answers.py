"""From what an agent produced to the replies that the chat gets."""

import asyncio
import os
import secrets
from collections.abc import Sequence
from pathlib import Path, PurePath

import pybase64
import structlog

from bridge.agents.events import ImageOutput
from bridge.channel.outbox.markers import opening_of
from bridge.channel.outbox.replies import Addressee
from bridge.channel.settings import CoreSettings
from bridge.media.disk import sync_to_disk
from bridge.media.pictures import check_picture
from bridge.media.workspace import take_from_workspace
from bridge.model import AttachmentError, OutboundFile, Problem, Reply, conversation_key, turn_reference
from bridge.store.records import Turn

log = structlog.get_logger()

FILES_PER_ANSWER = 20
_SUMMARY_CHARACTERS = 1000
_SPLIT_IN_PLACE = 500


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


class Answer:
    def __init__(self, settings: CoreSettings, turn: Turn, asker: Addressee, workspace: Path | None) -> None:
        self._settings = settings
        self._workspace = workspace
        self._turn = turn
        self._asker = asker
        self._folder = settings.media_folder(turn.conversation.id) / "out"

    async def replies(self, text: str, files: Sequence[str | ImageOutput]) -> list[Reply]:
        """The text, then the files, then word of each file that cannot be sent."""
        worded = sum(bool(message.envelope.text) for message in self._turn.messages)
        if text and worded > 1:
            text = f"{self._settings.say('merged', count=worded)}\n\n{text}"
        if not files and len(text) < min(_SPLIT_IN_PLACE, self._settings.limits.answer_bytes // 4):
            return self._asker.answer(text) if text else []
        return await asyncio.to_thread(lambda: [*self._text(text), *self._files(files)])

    def _text(self, text: str) -> list[Reply]:
        content, limits = text.encode(), self._settings.limits
        if len(content) > limits.answer_bytes:
            try:
                whole = save_outgoing(self._folder, f"answer-{turn_reference(self._turn.id)}.md", content)
            except OSError as error:
                log.error("reply.file_failed", problem=Problem.DISK_FULL.value, detail=error.strerror)
            else:
                summary = opening_of(text, min(_SUMMARY_CHARACTERS, limits.answer_bytes // 4))
                return [
                    *self._asker.answer(f"{summary}\n\n{self._settings.say('answer.as_file')}"),
                    self._asker.file(whole),
                ]
        return self._asker.answer(text) if text else []

    def _files(self, files: Sequence[str | ImageOutput]) -> list[Reply]:
        replies, failures = [], []
        for number, file in enumerate(files[: FILES_PER_ANSWER + 1], 1):
            name = PurePath(file).name[:200] if isinstance(file, str) else f"image-{number}"
            try:
                if number > FILES_PER_ANSWER:
                    name += f" (+{len(files) - number})" if len(files) > number else ""
                    raise AttachmentError(Problem.TOO_MANY)
                replies.append(
                    self._asker.file(self._take(file) if isinstance(file, str) else self._decode(file, name))
                )
            except (AttachmentError, OSError) as error:
                problem = error.problem if isinstance(error, AttachmentError) else Problem.DISK_FULL
                log.warning("reply.file_failed", problem=problem.value)
                failures.append(
                    self._settings.say("answer.file_failed", name=name, reason=self._settings.explain(problem))
                )
        if failures:
            text = self._settings.cite("\n".join(failures), self._turn.id)
            replies += self._asker.notice(text)
        return replies

    def _take(self, requested: str) -> OutboundFile:
        workspace, key = self._workspace, conversation_key(self._turn.conversation.id)
        if not workspace:
            raise AttachmentError(Problem.NOT_SHARED)
        # A daemon names its own workspace, which the config check may never have seen.
        state_dir = self._settings.state_dir
        is_exposed = state_dir.is_relative_to(workspace) and "\0" not in requested
        if is_exposed and Path(os.path.realpath(workspace / requested)).is_relative_to(state_dir):
            raise AttachmentError(Problem.NOT_ALLOWED)
        file = take_from_workspace(workspace, key, requested, self._folder, self._settings.limits.outgoing_file_bytes)
        if self._settings.secrets.are_in(file.path.read_bytes()):
            file.path.unlink()
            raise AttachmentError(Problem.HOLDS_SECRET)
        return file

    def _decode(self, image: ImageOutput, name: str) -> OutboundFile:
        try:
            content = pybase64.b64decode(image.base64)
        except ValueError:
            raise AttachmentError(Problem.DAMAGED) from None
        if len(content) > self._settings.limits.outgoing_file_bytes:
            raise AttachmentError(Problem.TOO_LARGE)
        file = save_outgoing(self._folder, name, content)
        if not file.is_picture:
            file.path.unlink()
            raise AttachmentError(Problem.NOT_A_PICTURE)
        return file
