"""From what an agent produced to the replies that the chat gets."""

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import TypeVar

import structlog

from bridge.agents.events import ImageOutput, Resource
from bridge.channel.outbox.files import FILES_PER_ANSWER, AgentFiles
from bridge.channel.outbox.markers import (
    local_path,
    marked_path,
    may_name_files,
    opening_of,
    take_files,
    with_fence_closed,
)
from bridge.channel.outbox.replies import Addressee
from bridge.model import AttachmentError, OutboundFile, Problem, Reply, turn_reference
from bridge.store.records import Turn

log = structlog.get_logger()
T = TypeVar("T")

_SUMMARY_CHARACTERS = 1000
_LONGEST_ON_THE_LOOP = 500


class AnswerBuilder:
    """Collects one turn's files as they come, so that none stays in memory, and makes its replies at the end.

    `sends` counts the agent's tries to send something ahead with our tools.
    """

    def __init__(self, turn: Turn, asker: Addressee, files: AgentFiles) -> None:
        self._turn = turn
        self._asker = asker
        self._files = files
        self._settings = files.settings
        self.sends = 0
        self._count = 0
        self._attached: list[OutboundFile] = []
        self._failures: list[str] = []
        self._links: list[str] = []
        self._taken_at: dict[PurePath, float] = {}
        self._has_sent_ahead = False
        self._lock = threading.Lock()  # The agent's tools call in while its events are handled.

    @property
    def has_more_than_text(self) -> bool:
        return self._count > 0 or self._has_sent_ahead

    async def attach(self, event: ImageOutput | Resource) -> None:
        await self._in_thread(partial(self._attach, event))

    async def send_now(self, path: str) -> Reply:
        """For the agent's `send_file` tool. A marker for the same file is then ignored. Raises `AttachmentError`."""
        self.sends += 1
        path = marked_path(path)
        reply = self._asker.file(await asyncio.to_thread(self._files.take, path))
        self._taken_at[self._whole_path(path)], self._has_sent_ahead = time.time(), True
        return reply

    async def say_now(self, text: str) -> tuple[list[Reply], list[str]]:
        """For the agent's `send_message` tool: the text with its files, and word of each that cannot be sent."""
        self.sends += 1
        self._has_sent_ahead = True

        def say() -> tuple[list[Reply], list[str]]:
            words, failures = self._without_files(text), [*self._failures]
            return [*(self._asker.answer(words) if words else []), *self._file_replies()], failures

        return await self._in_thread(say)

    async def replies(self, text: str, footer: str = "") -> tuple[str, list[Reply]]:
        """The answer as stored, and its replies: the text, then the files, then word of each that cannot be sent."""
        is_short = len(text) < min(_LONGEST_ON_THE_LOOP, self._settings.limits.answer_bytes // 4)
        if is_short and not may_name_files(text) and not self._lock.locked():
            return self._replies(text, footer)
        return await self._in_thread(partial(self._replies, text, footer))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def alone() -> T:
            with self._lock:
                return work()

        return await asyncio.to_thread(alone)

    def _attach(self, event: ImageOutput | Resource) -> None:
        files = self._files
        if isinstance(event, ImageOutput):
            name = f"image-{self._count + 1}"
            return self._add(name, partial(files.decode, name, event.base64, event.mime_type, must_be_picture=True))
        path = local_path(event.uri)
        name = PurePath(path or event.name).name[:200] or f"file-{self._count + 1}"
        if event.base64:
            return self._add(name, partial(files.decode, name, event.base64, event.mime_type))
        if event.text:
            content = self._settings.secrets.mask(event.text).encode(errors="replace")
            return self._add(name, partial(files.save, name, content, event.mime_type or "text/plain"))
        if path:
            return self._add_once(path)
        if event.uri.startswith(("https://", "http://")) and len(self._links) < FILES_PER_ANSWER:
            return self._links.append(
                self._settings.secrets.mask(f"{' '.join(event.name.split())} {event.uri}".strip())
            )
        return self._add(name, _unavailable)

    def _add(self, name: str, get: Callable[[], OutboundFile]) -> None:
        self._count += 1
        try:
            if self._count > FILES_PER_ANSWER:
                raise AttachmentError(Problem.TOO_MANY)
            self._attached.append(get())
        except (AttachmentError, OSError) as error:
            problem = error.problem if isinstance(error, AttachmentError) else Problem.DISK_FULL
            if self._count > FILES_PER_ANSWER + 1 and self._failures:  # All those past the limit share one line.
                self._failures.pop()
                name += f" (+{self._count - FILES_PER_ANSWER - 1})"
            else:
                log.warning("reply.file_failed", problem=problem.value)
            self._failures.append(
                self._settings.say("answer.file_failed", name=name, reason=self._settings.explain(problem))
            )

    def _replies(self, text: str, footer: str) -> tuple[str, list[Reply]]:
        text = "\n\n".join(filter(None, [self._without_files(text), *self._links]))
        return "\n\n".join(filter(None, [text, footer])), [*self._text(text, footer), *self._file_replies()]

    def _file_replies(self) -> list[Reply]:
        """For those that have been collected since the last call."""
        replies = list(map(self._asker.file, self._attached))
        if self._failures:
            replies += self._asker.notice(self._settings.cite("\n".join(self._failures), self._turn.id))
        self._attached, self._failures = [], []
        return replies

    def _without_files(self, text: str) -> str:
        """Attaches the files that the text names, each once unless it has changed since."""
        workspace = self._files.workspace
        is_new = partial(self._files.changed_since, self._turn.asked_by.received_at)
        text, paths = take_files(text, workspace.folder if workspace else None, is_new)
        for path in paths:
            self._add_once(path)
        return text

    def _add_once(self, path: str) -> None:
        whole = self._whole_path(path)
        if whole not in self._taken_at or self._files.changed_since(self._taken_at[whole], path):
            self._add(whole.name[:200], partial(self._files.take, path))
            self._taken_at[whole] = time.time()

    def _whole_path(self, path: str) -> PurePath:
        return self._files.workspace.folder / path if self._files.workspace else PurePath(path)

    def _text(self, text: str, footer: str) -> list[Reply]:
        settings, whole = self._settings, []
        worded = sum(bool(message.envelope.text) for message in self._turn.messages)
        if text and worded > 1:
            text = f"{settings.say('merged', count=worded)}\n\n{text}"
        if text and (trigger := self._turn.asked_by.envelope.trigger):
            text = f"{trigger.label}\n\n{text}"
        if len(content := text.encode()) > settings.limits.answer_bytes:
            try:
                whole = [self._asker.file(self._files.save(f"answer-{turn_reference(self._turn.id)}.md", content))]
            except AttachmentError as error:
                log.error("reply.file_failed", problem=error.problem.value, detail=error.detail)
            else:
                summary = opening_of(text, min(_SUMMARY_CHARACTERS, settings.limits.answer_bytes // 4))
                text = f"{summary}\n\n{settings.say('answer.as_file')}"
        if text and footer:
            text = f"{with_fence_closed(text)}\n\n{footer}"  # An open code fence would swallow it.
        return [*self._asker.answer(text or footer), *whole] if text or footer else []


def _unavailable() -> OutboundFile:
    raise AttachmentError(Problem.NOT_SHARED)
