"""Stored conversations as JSON, which the API returns and the pages show. It holds no path of the server."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import count

from adapters.console.context import RequestContext
from adapters.console.references import reference_to
from adapters.console.refusal import Refusal
from bridge.addresses import without_address_lines
from bridge.channel.host import LiveTurn
from bridge.model import Attachment, Json, Part, StoredFile, conversation_key, turn_reference
from bridge.records import AttachmentRecord, Entry, Heading, Listed, Message, PastTurn, Said, Step

LIST_PAGE = 30
TRANSCRIPT_PAGE = 20
_OPERATOR_STEPS = {"cause"}


async def list_view(context: RequestContext) -> Json:
    found = await context.host.history.conversations(LIST_PAGE + 1, context.search, context.position)
    following = "{}_{}".format(*found[LIST_PAGE - 1].position) if len(found) > LIST_PAGE else None
    return {"conversations": [_listed(context, listed) for listed in found[:LIST_PAGE]], "next": following}


def _listed(context: RequestContext, listed: Listed) -> Json:
    view = ConversationView.of(context, listed.heading.id)
    return heading_view(context, listed.heading) | {
        "state": listed.state,
        "previews": [view.preview_url(f"a{picture}") for picture in listed.pictures],
        "found_turn": listed.found_turn and turn_reference(listed.found_turn),
    }


def heading_view(context: RequestContext, heading: Heading) -> Json:
    return {
        "id": conversation_key(heading.id),
        "url": context.path_of(heading.id),
        "title": without_address_lines(heading.title),
        "channel": heading.channel,
        "is_group": heading.chat.is_group,
        "chat_title": heading.chat.title,
        "sender_name": heading.sender_name,
        "is_current": heading.is_current,
        "writable": heading.channel in context.web_channels,
        "updated_at": heading.updated_at,
    }


async def transcript_view(context: RequestContext) -> Json:
    before = context.seconds("before", math.inf)
    if not (transcript := await context.host.history.transcript(context.conversation_id, TRANSCRIPT_PAGE, before)):
        raise Refusal.not_found()
    entries = await context.renderer.run(
        ConversationView.of(context, context.conversation_id).entries, transcript.entries
    )
    return heading_view(context, transcript.heading) | {"entries": entries, "earlier": transcript.earlier}


async def turn_view(context: RequestContext) -> Json:
    turn = await context.turn()
    return await context.renderer.run(ConversationView.of(context, context.conversation_id).turn, turn)


@dataclass(frozen=True, slots=True)
class ConversationView:
    """The contents of one conversation, as one visitor may see them. Once made, it can be used off the loop."""

    conversation_id: int
    path: str
    is_guest: bool
    live: LiveTurn | None

    @classmethod
    def of(cls, context: RequestContext, conversation_id: int) -> "ConversationView":
        live = context.host.live_turn(conversation_id)
        return cls(conversation_id, context.path_of(conversation_id), context.is_guest, live)

    def entries(self, entries: Iterable[Entry]) -> list[Json]:
        # A guest gets turns only: the replies to commands include newer links, which would outlast their own.
        return [self._entry(entry) for entry in entries if isinstance(entry, PastTurn) or not self.is_guest]

    def _entry(self, entry: Entry) -> Json:
        if isinstance(entry, PastTurn):
            return self.turn(entry)
        if isinstance(entry, Said):
            return {"type": "reply"} | self._reply(entry)
        return {"type": "message"} | self._message(entry, count(1))

    def turn(self, turn: PastTurn) -> Json:
        numbers = count(1)
        # The cause of a failure is the agent's own error text, which can describe the server and its accounts.
        steps = [step for step in turn.steps if not (self.is_guest and step.kind in _OPERATOR_STEPS)]
        live = None if turn.ended_at else self.live
        return {
            "type": "turn",
            "id": turn_reference(turn.id),
            "state": turn.state,
            "outcome": turn.outcome,
            "origin": turn.origin,
            "queued_at": turn.queued_at,
            "sent_at": turn.sent_at,
            "ended_at": turn.ended_at,
            "messages": [self._message(message, numbers) for message in turn.messages],
            "steps": [_step(step) for step in steps],
            "answer": without_address_lines(turn.answer),
            "replies": [self._reply(said) for said in turn.replies],
            "live": _live(live) if live and live.id == turn.id else None,
        }

    def file(self, file_id: str, name: str, file: StoredFile) -> Json:
        facts = {"mime_type": file.mime_type, "size": file.size, "width": file.width, "height": file.height}
        return self._links(file_id, name, is_picture=file.is_picture) | facts

    def preview_url(self, file_id: str) -> str:
        return f"{self._url(file_id)}/preview"

    def _url(self, file_id: str) -> str:
        return f"{self.path}/files/{file_id}"

    def _links(self, file_id: str, name: str, *, is_picture: bool) -> Json:
        return {
            "id": file_id,
            "name": name,
            "reference": reference_to(self.conversation_id, file_id),
            "url": self._url(file_id),
            "preview_url": self.preview_url(file_id) if is_picture else None,
        }

    def _message(self, message: Message, numbers: Iterator[int]) -> Json:
        envelope = message.envelope
        stored = [self._attachment(record, numbers) for record in message.attachments]
        return {
            "id": f"m{message.id}",
            "sender_name": envelope.sender.name,
            "at": message.received_at,
            "text": without_address_lines(envelope.text),
            "trigger": envelope.trigger and {"origin": envelope.trigger.origin, "label": envelope.trigger.label},
            "unsupported": envelope.unsupported,
            "parts": _parts(envelope.content, iter(stored or map(_not_kept, envelope.attachments))),
        }

    def _attachment(self, record: AttachmentRecord, numbers: Iterator[int]) -> Json:
        file_id = f"a{record.id}"
        is_picture = record.file.is_picture if record.file else record.kind == "image"
        return (self.file(file_id, record.name, record.file) if record.file else {"name": record.name, "url": None}) | {
            "type": "picture" if is_picture else "file",
            "number": next(numbers) if is_picture else None,
            "problem": record.problem,
        }

    def _reply(self, said: Said) -> Json:
        reply, file = said.reply, said.reply.file
        return {
            "id": f"r{said.id}",
            "kind": "ask" if reply.ask else reply.kind,
            "at": said.at,
            "text": without_address_lines(reply.text),
            "file": file and self._links(f"r{said.id}", file.name, is_picture=file.is_picture),
            "delivery": said.state,
            "error": "" if self.is_guest else said.error,
        }


def _step(step: Step) -> Json:
    data = {key: value for key, value in step.data.items() if key != "blocks"}
    if step.kind == "narration":
        data["detail"] = without_address_lines(data["detail"])
    return data | {"kind": step.kind, "at": step.at}


def _live(live: LiveTurn) -> Json:
    text = without_address_lines(live.text())
    return {"text": text, "activity": live.activity, "asks": [asdict(ask) for ask in tuple(live.asks)]}


def _not_kept(attachment: Attachment) -> Json:
    """The attachments of a command or of a declined message are never fetched."""
    kind = "picture" if attachment.kind == "image" else "file"
    return {"type": kind, "name": attachment.name, "url": None, "number": None, "problem": "not_kept"}


def _parts(parts: Iterable[Part], attachments: Iterator[Json]) -> list[Json]:
    """`attachments` come in the order in which they stand among the parts."""
    shown: list[Json] = []
    for part in parts:
        if isinstance(part, Attachment):
            shown.append(next(attachments))
        elif not isinstance(part, str):
            shown.append({"type": part.kind, "label": part.label, "parts": _parts(part.parts, attachments)})
        elif shown and shown[-1]["type"] == "text":
            shown[-1]["text"] += part
        else:
            shown.append({"type": "text", "text": part})
    return [part | {"text": without_address_lines(part["text"])} if "text" in part else part for part in shown]
