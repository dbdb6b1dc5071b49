"""A stored conversation as JSON, which the API returns and the pages show. It holds no path of the server."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import count

from adapters.console.context import RequestContext
from adapters.console.guests import PathHider
from adapters.console.references import reference_to
from adapters.console.refusal import Refusal
from adapters.console.texts import say
from bridge.channel.console import ShownTurn
from bridge.kit.readable import without_addresses
from bridge.model import Ask, Attachment, Json, Part, StoredFile, conversation_key, turn_reference
from bridge.records import AttachmentRecord, Entry, Heading, Message, PastTurn, Said, Step

TRANSCRIPT_PAGE = 20
_OPERATOR_STEPS = {"cause"}


def heading_view(context: RequestContext, heading: Heading) -> Json:
    # A title may be cut off within the name of a server's folder, so a guest gets no path in it at all.
    title = ConversationView.of(context, heading).action(without_addresses(heading.title))
    # A picture from a chat has no name.
    first_file = "" if heading.first_file is None else heading.first_file or say(context.host.language, "list.picture")
    following = None if context.is_guest else heading.following
    return {
        "id": conversation_key(heading.id),
        "url": context.path_of(heading.id),
        "title": title or first_file,
        "channel": heading.channel,
        "is_group": heading.chat.is_group,
        "chat_title": heading.chat.title,
        "sender_name": heading.sender_name,
        "is_current": heading.is_current,
        "following_url": following and context.path_of(following),
        "writable": heading.channel in context.web_channels,
        "updated_at": heading.updated_at,
    }


async def transcript_view(context: RequestContext) -> Json:
    before = context.seconds("before", math.inf)
    since = context.seconds("since", 0) if "since" in context.request.query else None
    transcript = await context.host.history.transcript(context.conversation_id, TRANSCRIPT_PAGE, before, since)
    if not transcript:
        raise Refusal.not_found()
    view = ConversationView.of(context, transcript.heading, await _live_among(context, transcript.entries))
    entries = await context.renderer.run(view.entries, transcript.entries)
    paging = {"earlier": transcript.earlier, "later": transcript.later}
    return heading_view(context, transcript.heading) | {"entries": entries} | paging


async def turn_view(context: RequestContext) -> Json:
    turn = await context.turn()
    view = ConversationView.of(context, await context.heading(), await _live_among(context, [turn]))
    return await context.renderer.run(view.turn, turn)


async def _live_among(context: RequestContext, entries: Iterable[Entry]) -> ShownTurn | None:
    """Other nodes are not asked about turns that have ended."""
    is_under_way = any(isinstance(entry, PastTurn) and not entry.ended_at for entry in entries)
    return await context.host.live_turn(context.conversation_id) if is_under_way else None


@dataclass(frozen=True, slots=True)
class ConversationView:
    """The contents of one conversation, as one visitor may see them. Once made, it can be used off the loop."""

    conversation_id: int
    path: str
    hider: PathHider | None
    live: ShownTurn | None
    approval_timeout: float

    @classmethod
    def of(cls, context: RequestContext, heading: Heading, live: ShownTurn | None = None) -> "ConversationView":
        host = context.host
        hider = PathHider(host.server_folders) if context.is_guest else None
        timeout = channel.approval_timeout if (channel := host.channels.get(heading.channel)) else 0
        return cls(heading.id, context.path_of(heading.id), hider, live, timeout)

    @property
    def is_guest(self) -> bool:
        return self.hider is not None

    def words(self, text: str) -> str:
        shown = without_addresses(text)
        return self.hider.in_words(shown) if self.hider else shown

    def action(self, text: str) -> str:
        return self.hider.in_action(text) if self.hider else text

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
            "steps": [self._step(turn, step) for step in steps],
            "answer": self.words(turn.answer),
            "replies": [self._reply(said) for said in turn.replies],
            "live": self._live(turn, live) if live and live.id == turn.id else None,
        }

    def _step(self, turn: PastTurn, step: Step) -> Json:
        show, data = self.words if step.kind == "narration" else self.action, step.data
        data = data | {key: show(data[key]) for key in ("title", "detail") if key in data}
        if "blocks" in data:
            base = f"{self.path}/turns/{turn_reference(turn.id)}/pictures/{data['number']}"
            urls = (f"{base}/{block + 1}" for block in range(len(data["blocks"])))
            data["blocks"] = [{"url": url, "preview_url": f"{url}/preview"} for url in urls]
        return data | {"kind": step.kind, "at": step.at}

    def _live(self, turn: PastTurn, live: ShownTurn) -> Json:
        asks = [self._ask(turn, ask) for ask in tuple(live.asks)]
        return {"text": self.words(live.text()), "activity": self.action(live.activity), "asks": asks}

    def _ask(self, turn: PastTurn, ask: Ask) -> Json:
        """Its time runs from when it reached the chat."""
        shown = (said.settled_at or said.at for said in turn.replies if said.reply.ask and said.reply.ask.id == ask.id)
        return asdict(ask) | {
            "title": self.action(ask.title),
            "detail": self.action(ask.detail),
            "choices": [{"value": choice.value, "label": self.action(choice.label)} for choice in ask.choices],
            "expires_at": next((at + self.approval_timeout for at in shown), None),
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
            "text": self.words(envelope.text),
            "trigger": envelope.trigger and {"origin": envelope.trigger.origin, "label": envelope.trigger.label},
            "unsupported": envelope.unsupported,
            "parts": self._parts(envelope.content, iter(stored or map(_not_kept, envelope.attachments))),
        }

    def _parts(self, parts: Iterable[Part], attachments: Iterator[Json]) -> list[Json]:
        """`attachments` come in the order in which they stand among the parts."""
        shown: list[Json] = []
        for part in parts:
            if isinstance(part, Attachment):
                shown.append(next(attachments))
            elif not isinstance(part, str):
                shown.append({"type": part.kind, "label": part.label, "parts": self._parts(part.parts, attachments)})
            elif shown and shown[-1]["type"] == "text":
                shown[-1]["text"] += part
            else:
                shown.append({"type": "text", "text": part})
        return [part | {"text": self.words(part["text"])} if "text" in part else part for part in shown]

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
            "text": self.action(reply.text) if reply.ask else self.words(reply.text),
            "file": file and self._links(f"r{said.id}", file.name, is_picture=file.is_picture),
            "delivery": said.state,
            "error": "" if self.is_guest else said.error,
        }


def _not_kept(attachment: Attachment) -> Json:
    """The attachments of a command or of a declined message are never fetched."""
    kind = "picture" if attachment.kind == "image" else "file"
    return {"type": kind, "name": attachment.name, "url": None, "number": None, "problem": "not_kept"}
