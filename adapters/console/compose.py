"""The part of the JSON API that speaks for the operator in a web channel."""

import hashlib
import os
import secrets
import time
from typing import Annotated, NamedTuple, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from adapters.console import uploads
from adapters.console.context import RequestContext
from adapters.console.files import find_file
from adapters.console.references import parse_reference
from adapters.console.refusal import Refusal
from adapters.console.responses import json_response
from adapters.console.texts import say, size
from adapters.console.uploads import NamedFile
from adapters.console.views import heading_view
from bridge import texts as core_texts
from bridge.addresses import without_address_lines
from bridge.channel.host import Verdict
from bridge.model import Attachment, Chat, Envelope, Json, Sender, conversation_key, turn_reference
from bridge.records import Heading
from bridge.settings import MB

# A web channel admits this sender by default.
OPERATOR_ID = "operator"
# A picture in `image_base64` passes through memory. Larger ones are uploaded, which streams them to disk.
LARGEST_BODY = 32 * MB
LONGEST_TEXT = 200_000
MOST_ATTACHMENTS = 200


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _Opening(_Body):
    channel: str | None = None


class _Draft(_Body):
    """Sending the same `id` again does not repeat the message. With `may_answer`, it answers an open question."""

    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$", default_factory=lambda: secrets.token_hex(12))]
    text: Annotated[str, Field(max_length=LONGEST_TEXT)] = ""
    attachments: Annotated[tuple[str, ...], Field(max_length=MOST_ATTACHMENTS)] = ()
    image_base64: str | None = None
    image_mime_type: str | None = None
    may_answer: bool = True

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.attachments or (self.image_base64 and self.image_mime_type))


class _Decision(_Body):
    values: Annotated[tuple[str, ...], Field(min_length=1)]


class _Referenced(NamedTuple):
    conversation_id: int
    file: NamedFile


B = TypeVar("B", bound=_Body)


async def open_conversation(context: RequestContext) -> web.Response:
    channel = (await _read(context, _Opening)).channel or next(iter(context.web_channels), "")
    if channel not in context.web_channels:
        raise Refusal(404, "no_web_channel")
    return json_response(heading_view(context, await _open(context, channel, Chat(secrets.token_hex(12)))), 201)


async def current(context: RequestContext) -> web.Response:
    """The conversation that has taken this one's place since `/new`, or else this one."""
    heading = await context.web_heading()
    return json_response(heading_view(context, await _open(context, heading.channel, heading.chat)))


async def send(context: RequestContext) -> web.Response:
    heading, draft = await context.web_heading(), await _read(context, _Draft)
    if draft.is_empty:
        raise Refusal(422, "empty")
    target = heading if heading.is_current else await _open(context, heading.channel, heading.chat)
    return await _deliver(context, target, draft, await _referenced(context, heading, draft))


async def send_aside(context: RequestContext) -> web.Response:
    """Opens a conversation beside this one, with copies of the draft's files, and sends the draft there."""
    heading, draft = await context.web_heading(), await _read(context, _Draft)
    files = await _referenced(context, heading, draft)
    # The chat's id comes from the draft, so a repeated request reaches the same chat and is seen to be a duplicate.
    fingerprint = hashlib.sha256(repr((heading.id, draft.id, draft.text, draft.attachments)).encode()).hexdigest()
    side = await _open(context, heading.channel, Chat(fingerprint[:24]))
    if draft.is_empty:
        return json_response(_sent(context, "opened", side.id, None), 201)
    return await _deliver(context, side, draft, files)


async def stop(context: RequestContext) -> web.Response:
    heading = await context.web_heading()
    turn = await context.turn()
    return _verdict_response(await context.host.stop_anywhere(heading.channel, turn.id, _operator(context)))


async def move_to_front(context: RequestContext) -> web.Response:
    await context.web_heading()
    return _verdict_response("done" if await context.host.move_to_front((await context.turn()).id) else "gone")


async def decide(context: RequestContext) -> web.Response:
    heading, decision = await context.web_heading(), await _read(context, _Decision)
    ask_id, live = context.request.match_info["ask"], await context.host.live_turn(heading.id, with_text=False)
    if not live or all(ask.id != ask_id for ask in live.asks):
        return _verdict_response("gone")
    verdict = await context.host.decide_anywhere(heading.channel, ask_id, _operator(context), decision.values)
    return _verdict_response(verdict)


async def _read(context: RequestContext, model: type[B]) -> B:
    body = bytearray()
    async for piece in context.request.content.iter_any():
        body += piece
        if len(body) > LARGEST_BODY:
            raise Refusal(413, "too_large", value=size(LARGEST_BODY))
    try:
        return model.model_validate_json(body or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "body"
        limit = first.get("ctx", {}).get("max_length")
        cause = {"cause": f"long_{field}", "value": f"{limit:,}"} if limit else {}
        raise Refusal(400, "bad_request", f"{field}: {first['msg']}", **cause) from None


def _operator(context: RequestContext) -> Sender:
    return Sender(OPERATOR_ID, say(context.host.language, "compose.operator"))


async def _open(context: RequestContext, channel: str, chat: Chat) -> Heading:
    heading = await context.host.history.heading(
        await context.host.open_conversation(channel, chat, _operator(context))
    )
    if not heading:
        raise Refusal.not_found()
    return heading


async def _referenced(context: RequestContext, heading: Heading, draft: _Draft) -> list[_Referenced]:
    """A draft outlives `/new`, so its files may be in another conversation of the same chat, but nowhere else."""
    files = []
    for conversation_id, file_id in map(parse_reference, draft.attachments):
        holder = await context.host.history.heading(conversation_id)
        is_same_chat = holder and (holder.channel, holder.chat.id) == (heading.channel, heading.chat.id)
        if not is_same_chat or not (file := await find_file(context.host, conversation_id, file_id)):
            raise Refusal(422, "bad_reference")
        files.append(_Referenced(conversation_id, file))
    return files


async def _attachment(context: RequestContext, target: Heading, referenced: _Referenced) -> Attachment:
    """The web channel reads the file at this path. It is relative, so that the state folder can be moved."""
    named = referenced.file
    if referenced.conversation_id != target.id:
        named = await uploads.copy(context.host, target.id, named)
    source = {"path": os.path.relpath(named.file.path, context.host.state_dir)}
    return Attachment("image" if named.file.is_picture else "file", source, named.name)


async def _would_answer(context: RequestContext, heading: Heading, envelope: Envelope) -> bool:
    """Whether the core would take it for the answer to a question, as it does with plain words in a chat."""
    live = await context.host.live_turn(heading.id, with_text=False)
    is_asked = bool(live and any(ask.kind == "question" for ask in live.asks))
    return is_asked and not envelope.attachments and not context.host.is_command(heading.channel, envelope)


async def _deliver(context: RequestContext, heading: Heading, draft: _Draft, files: list[_Referenced]) -> web.Response:
    text = without_address_lines(draft.text)
    envelope = Envelope(
        message_id=f"{heading.chat.id}-{draft.id}",
        chat=heading.chat,
        sender=_operator(context),
        parts=(*[await _attachment(context, heading, file) for file in files], *([text] if text.strip() else [])),
        created_at=time.time(),
        image_base64=draft.image_base64,
        image_mime_type=draft.image_mime_type,
    )
    if not draft.may_answer and await _would_answer(context, heading, envelope):
        raise Refusal(409, "question_open")
    intake = await context.host.receive(heading.channel, envelope)
    if intake.outcome == "refused":
        raise Refusal(403, "refused")
    joined = intake.conversation_id if intake.outcome == "queued" else None
    # A command may have been /new, after which the chat goes on in another conversation.
    conversation_id = joined or (await _open(context, heading.channel, heading.chat)).id
    sent = _sent(context, intake.outcome, conversation_id, intake.turn_id)
    if intake.reason:
        sent |= {"outcome": "declined", "message": core_texts.say(context.host.language, f"declined.{intake.reason}")}
    return json_response(sent, 202)


def _sent(context: RequestContext, outcome: str, conversation_id: int, turn_id: int | None) -> Json:
    return {
        "outcome": outcome,
        "conversation": conversation_key(conversation_id),
        "url": context.path_of(conversation_id),
        "turn": turn_id and turn_reference(turn_id),
    }


def _verdict_response(verdict: Verdict) -> web.Response:
    if verdict != "done":
        raise Refusal(403 if verdict == "forbidden" else 409, verdict)
    return web.Response(status=204)
