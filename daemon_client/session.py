"""The calls on one session."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from daemon_client.models import (
    Attachment,
    AttachmentList,
    Cursor,
    Event,
    Json,
    Receipt,
    Registration,
    SessionContext,
    SessionStatus,
    TranscriptPage,
    TurnStatus,
)
from daemon_client.stream import resuming_events
from daemon_client.transport import Transport, route

_UPLOAD_PIECE = 256 * 1024


class DaemonSession:
    """Comes from a `DaemonClient`. Once the session stops being live, calls fail with `SessionNotFound`.

    `was_live` tells whether it was already loaded when this client joined it.
    """

    def __init__(self, transport: Transport, session_id: str, registration: Registration | None = None) -> None:
        self._transport = transport
        self.id = session_id
        self.client_id = registration.client_id if registration else ""
        self.workspace = registration.workspace_cwd if registration else ""
        self.was_live = registration.attached if registration else False

    async def status(self) -> SessionStatus:
        return SessionStatus.parse(await self._request("GET", "status"))

    async def set_approval_mode(self, mode: str) -> None:
        """It lasts while the session is live. Subscribers get `approval_mode_changed`, even for the same mode."""
        await self._request("POST", "approval-mode", json={"mode": mode})

    async def options(self) -> Json:
        """Its models, modes and config options, as ACP's `session/new` gives them."""
        return SessionContext.parse(await self._request("GET", "context")).state

    async def set_model(self, model_id: str) -> None:
        """For this session alone, also after a resume. The daemon's saved default stays as it is."""
        body = {"modelId": model_id, "_meta": {"qwen.session.modelPersistDefault": False}}
        await self._request("POST", "model", json=body)

    async def upload(self, file: Path, name: str, mime_type: str) -> Attachment:
        """Streams a file of at most 8 MiB, whose `name` must end as `mime_type` suggests. May raise `OSError`."""
        with file.open("rb") as source:
            headers = {"Content-Type": mime_type, "Content-Length": str(os.fstat(source.fileno()).st_size)}
            reply = await self._request(
                "POST", "attachments", params={"name": name}, headers=headers, content=_pieces(source)
            )
        return Attachment.parse(reply)

    async def attachments(self) -> list[Attachment]:
        return AttachmentList.parse(await self._request("GET", "attachments")).attachments

    async def delete_attachment(self, attachment_id: str) -> None:
        await self._request("DELETE", "attachments", attachment_id)

    async def prompt(self, text: str, attachments: Sequence[Attachment] = ()) -> Receipt:
        """Returns once the turn is queued. Every call is a new turn, so check `maybe_applied` before another try."""
        blocks = [*(item.model_dump(by_alias=True) for item in attachments), {"type": "text", "text": text}]
        return Receipt.parse(await self._request("POST", "prompt", json={"prompt": blocks}))

    async def turn(self, prompt_id: str = "current") -> TurnStatus:
        """By default the turn in flight, or else the last that ended."""
        return TurnStatus.parse(await self._request("GET", "turns", prompt_id))

    async def cancel(self) -> None:
        """Asks the running turn to stop. The next queued one then starts."""
        await self._request("POST", "cancel", json={})

    async def vote(self, request_id: str, response: Json) -> None:
        """`response` is ACP's answer to a permission request. Raises `NotFound` if it is already settled."""
        await self._request("POST", "permission", request_id, json=response)

    async def transcript(self) -> AsyncGenerator[Event, None]:
        """The stored history, fetched a page at a time. The `data` of a `session_update` is the update itself."""
        params: dict[str, str] = {}
        while True:
            page = TranscriptPage.parse(await self._request("GET", "transcript", params=params))
            for event in page.events:
                yield event
            if not (page.has_more and page.next_cursor):
                return
            params = {"cursor": page.next_cursor}

    def events(self, after: Cursor | None = None) -> AsyncGenerator[Event, None]:
        """Each event after the cursor once, until the session closes. With no cursor, all that the daemon still holds.

        A dropped connection is resumed, and one that cannot be made again raises. Each connection's backlog ends with
        `replay_complete`. `state_resync_required` means that some events are gone, or could not be read.
        """
        return resuming_events(self._transport, route("session", self.id, "events"), after or Cursor())

    async def close(self) -> None:
        """Cancels its turns and unloads it. If it ever had a prompt, it can be resumed."""
        await self._request("DELETE")

    async def _request(self, method: str, *path: str, headers: dict[str, str] | None = None, **options: Any) -> bytes:
        headers = (headers or {}) | ({"X-Qwen-Client-Id": self.client_id} if self.client_id else {})
        return await self._transport.request(method, route("session", self.id, *path), headers=headers, **options)


async def _pieces(source: BinaryIO) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(source.read, _UPLOAD_PIECE):
        yield piece
