"""Hands a turn's pictures to the daemon: all of them, or none."""

import asyncio
import time
from collections.abc import Sequence

import structlog

from bridge.agents.daemon.link import as_agent_error
from bridge.agents.daemon.sessions import DaemonSessions, SessionState
from bridge.agents.events import AgentError
from bridge.model import PromptImage
from bridge.tasks import at_most
from daemon_client import Attachment, DaemonError

log = structlog.get_logger()

_ATTEMPTS = 4
# With 16 turns at once, this stays under the daemon's 256 connections.
_AT_ONCE = 12
_CLEANUP_TIMEOUT = 5


def upload_name(image: PromptImage) -> str:
    position = "" if image.number == 1 else f"-{image.number}"
    piece = f"-{image.piece}" if image.piece else ""
    return f"image{position}{piece}.{image.mime_type.removeprefix('image/')}"


class Uploads:
    def __init__(self, sessions: DaemonSessions, state: SessionState) -> None:
        self._sessions = sessions
        self._state = state
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._made: dict[int, Attachment] = {}
        self._failure: AgentError | None = None

    async def send(self, images: Sequence[PromptImage]) -> list[Attachment]:
        """The references, in the pictures' order."""
        if not images:
            return []
        started = time.monotonic()
        # A failure does not cut the others short, since an upload can only be deleted once its id is known.
        async with asyncio.TaskGroup() as group:
            for position, image in enumerate(images):
                group.create_task(self._send_one(position, image))
        if self._failure:
            raise self._failure
        elapsed_ms = round((time.monotonic() - started) * 1000)
        log.info("daemon.uploaded", images=len(images), bytes=sum(image.size for image in images), ms=elapsed_ms)
        return [self._made[position] for position in range(len(images))]

    async def delete(self) -> None:
        if not self._made or not (session := self._state.joined):
            return
        async with at_most(_CLEANUP_TIMEOUT):
            deletions = (session.delete_attachment(made.attachment_id) for made in self._made.values())
            await asyncio.gather(*deletions, return_exceptions=True)

    async def _send_one(self, position: int, image: PromptImage) -> None:
        async with self._room:
            if self._failure:
                return
            try:
                self._made[position] = await self._sessions.call(
                    self._state,
                    lambda session: session.upload(image.path, upload_name(image), image.mime_type),
                    _ATTEMPTS,
                )
            except DaemonError as error:
                self._failure = as_agent_error(error, "upload")
            except OSError as error:
                self._failure = AgentError("upload", f"picture {image.number} cannot be read: {error.strerror}")
