"""The part of the JSON API that speaks for the operator in a web channel."""

import hashlib
import secrets
import time
from typing import Annotated, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from adapters.web import uploads
from adapters.web.channel import attachment_for
from adapters.web.files import find_file
from adapters.web.references import file_in
from adapters.web.refusal import Refusal
from adapters.web.responses import json_response
from adapters.web.settings import OPERATOR_ID
from adapters.web.texts import say
from adapters.web.uploads import NamedFile
from adapters.web.views import TRANSCRIPT_PAGE, heading_view
from adapters.web.visit import Visit
from bridge.channel.host import Verdict
from bridge.channel.prompts.addresses import without_address_lines
from bridge.model import Chat, Envelope, Json, Sender, conversation_key, turn_reference
from bridge.settings import MB
from bridge.store.history import Heading, Said

# The shorthand's picture passes through memory. Larger ones are uploaded, which streams them to disk.
LARGEST_BODY = 32 * MB


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _Opening(_Body):
    channel: str | None = None


class _Draft(_Body):
    """Sending the same `id` again does not repeat the message."""

    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$", default_factory=lambda: secrets.token_hex(12))]
    text: Annotated[str, Field(max_length=200_000)] = ""
    attachments: Annotated[tuple[str, ...], Field(max_length=200)] = ()
    image_base64: str | None = None
    image_mime_type: str | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.attachments or (self.image_base64 and self.image_mime_type))


class _Decision(_Body):
    values: Annotated[tuple[str, ...], Field(min_length=1)]


B = TypeVar("B", bound=_Body)


async def open_conversation(visit: Visit) -> web.Response:
    channel = (await _read(visit, _Opening)).channel or next(iter(visit.web_channels), "")
    if channel not in visit.web_channels:
        raise Refusal(404, "no_web_channel")
    return json_response(heading_view(visit, await _open(visit, channel, Chat(secrets.token_hex(12)))), 201)


async def current(visit: Visit) -> web.Response:
    """The conversation that has taken this one's place since `/new`, or else this one."""
    heading = await visit.web_heading()
    return json_response(heading_view(visit, await _open(visit, heading.channel, heading.chat)))


async def send(visit: Visit) -> web.Response:
    heading, draft = await visit.web_heading(), await _read(visit, _Draft)
    if draft.is_empty:
        raise Refusal(422, "empty")
    if draft.attachments and not heading.is_current:
        raise Refusal(409, "ended")
    return await _deliver(visit, heading, draft, await _referenced(visit, draft))


async def send_aside(visit: Visit) -> web.Response:
    """Opens a conversation beside this one, with copies of the draft's files, and sends the draft there."""
    heading, draft = await visit.web_heading(), await _read(visit, _Draft)
    files = await _referenced(visit, draft)
    # The same draft leads to the same chat, in which its repeat is then known for one.
    fingerprint = hashlib.sha256(repr((heading.id, draft.id, draft.text, draft.attachments)).encode()).hexdigest()
    side = await _open(visit, heading.channel, Chat(fingerprint[:24]))
    if draft.is_empty:
        return json_response(_sent(visit, "opened", side.id, None), 201)
    return await _deliver(visit, side, draft, [await uploads.copy(visit.host, side.id, file) for file in files])


async def stop(visit: Visit) -> web.Response:
    heading = await visit.web_heading()
    return _judged(visit.host.stop(heading.channel, (await visit.turn()).id, _operator(visit)))


async def move_to_front(visit: Visit) -> web.Response:
    await visit.web_heading()
    return _judged("done" if await visit.host.move_to_front((await visit.turn()).id) else "gone")


async def decide(visit: Visit) -> web.Response:
    heading, decision = await visit.web_heading(), await _read(visit, _Decision)
    ask_id, live = visit.request.match_info["ask"], visit.host.live_turn(heading.id)
    if not live or all(ask.id != ask_id for ask in live.asks):
        return _judged("gone")
    return _judged(visit.host.decide(heading.channel, ask_id, _operator(visit), decision.values))


async def _read(visit: Visit, model: type[B]) -> B:
    body = bytearray()
    async for piece in visit.request.content.iter_any():
        body += piece
        if len(body) > LARGEST_BODY:
            raise Refusal(413, "too_large")
    try:
        return model.model_validate_json(body or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        raise Refusal(400, "bad_request", f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None


def _operator(visit: Visit) -> Sender:
    return Sender(OPERATOR_ID, say(visit.host.language, "compose.operator"))


async def _open(visit: Visit, channel: str, chat: Chat) -> Heading:
    heading = await visit.host.history.heading(await visit.host.open_conversation(channel, chat, _operator(visit)))
    if not heading:
        raise Refusal.not_found()
    return heading


async def _referenced(visit: Visit, draft: _Draft) -> list[NamedFile]:
    files = []
    for reference in draft.attachments:
        if not (file := await find_file(visit.host, visit.conversation_id, file_in(reference, visit.conversation_id))):
            raise Refusal(422, "bad_reference")
        files.append(file)
    return files


async def _deliver(visit: Visit, heading: Heading, draft: _Draft, files: list[NamedFile]) -> web.Response:
    text = without_address_lines(draft.text)
    envelope = Envelope(
        message_id=f"{heading.chat.id}-{draft.id}",
        chat=heading.chat,
        sender=_operator(visit),
        parts=(*(attachment_for(heading.id, file) for file in files), *([text] if text.strip() else [])),
        created_at=time.time(),
        image_base64=draft.image_base64,
        image_mime_type=draft.image_mime_type,
    )
    intake = await visit.host.receive(heading.channel, envelope)
    if intake.outcome == "refused":
        raise Refusal(403, "refused")
    joined = intake.conversation_id if intake.outcome == "queued" else None
    # A command may have been /new, after which the chat goes on in another conversation.
    conversation_id = joined or (await _open(visit, heading.channel, heading.chat)).id
    sent = _sent(visit, intake.outcome, conversation_id, intake.turn_id)
    if intake.outcome == "declined":
        sent["message"] = await _why_declined(visit, conversation_id, envelope)
    return json_response(sent, 202)


async def _why_declined(visit: Visit, conversation_id: int, envelope: Envelope) -> str:
    """The notice that the core answered with, if it sent one for this message."""
    latest = await visit.host.history.transcript(conversation_id, TRANSCRIPT_PAGE)
    for entry in latest.entries if latest else ():
        if isinstance(entry, Said) and entry.reply.message_id == envelope.message_id:
            return entry.reply.text
    return say(visit.host.language, "compose.declined")


def _sent(visit: Visit, outcome: str, conversation_id: int, turn_id: int | None) -> Json:
    return {
        "outcome": outcome,
        "conversation": conversation_key(conversation_id),
        "url": visit.path_of(conversation_id),
        "turn": turn_id and turn_reference(turn_id),
    }


def _judged(verdict: Verdict) -> web.Response:
    if verdict != "done":
        raise Refusal(403 if verdict == "forbidden" else 409, verdict)
    return web.Response(status=204)
