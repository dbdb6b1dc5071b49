"""From a turn's messages to the one `Prompt` that either back end sends."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

import structlog

from bridge.agents.protocol import Session
from bridge.channel.command_line import is_agent_command
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.prompts.wording import Draft, Item, prompt_text
from bridge.channel.shared import Agent, Shared, owner_of
from bridge.media.fitting import fit_pictures
from bridge.media.workspace import copy_to_workspace
from bridge.model import (
    AttachmentError,
    Envelope,
    Excerpt,
    Part,
    Problem,
    Prompt,
    PromptImage,
    conversation_key,
)
from bridge.store.records import AttachmentRecord, Message, Turn

log = structlog.get_logger()

EARLIER_PICTURES = 20
FILE_LINK = "file"
_CLOCKS_AGREE_WITHIN = 2


@dataclass(slots=True)
class Assembled:
    """`prompt` is None when nothing usable is left. `missing` names, for the sender, what the agent will not get.

    `pictures` gives each one's outcome by number. `held_before` is the picture bytes already in the session.
    """

    prompt: Prompt | None
    missing: list[str] = field(default_factory=list)
    pictures: dict[int, str] = field(default_factory=dict)
    shown: list[int] = field(default_factory=list)
    briefs: bool = False
    held_before: int = 0


class Assembly:
    """Builds one prompt. Pictures are numbered through the turn, and one that fails keeps its number."""

    def __init__(self, shared: Shared, downloads: Downloads, turn: Turn, agent: Agent, session: Session) -> None:
        self._shared = shared
        self._downloads = downloads
        self._turn = turn
        self._agent = agent
        self._session = session
        self._sees = session.accepts_images and agent.settings.images
        self._counts: Counter[str] = Counter()

    async def build(self, *, is_new_session: bool) -> Assembled:
        shared, conversation, messages = self._shared, self._turn.conversation, list(self._turn.messages)
        settings = shared.settings(conversation.channel)
        if len(messages) == 1 and is_agent_command(messages[0].envelope, settings.agent_commands):
            command = Prompt((), messages[0].envelope.text, is_command=True)
            return Assembled(command, held_before=conversation.picture_bytes)

        records = self._turn.attachments
        items = await self._items(records)
        shown = [(item, record) for item, record in zip(items, records, strict=True) if self._is_shown(item)]
        has_forgotten = self._session.resumed or (is_new_session and conversation.session_id is not None)
        earlier, older = await self._earlier(len(shown)) if has_forgotten else ([], [])
        held = 0 if has_forgotten else conversation.picture_bytes
        images = await self._fit([*shown, *earlier], tight=held > shared.limits.session_picture_bytes)
        envelopes = [await self._with_own_reply(message) for message in messages]

        originals = {record.file.path for record in records if record.file}
        outcomes = {image.number: "sent" if image.path in originals else "fitted" for image in images}
        result = Assembled(None, shown=[record.id for _, record in (*shown, *earlier)], briefs=True, held_before=held)
        for item in items:
            if item.problem:
                result.missing.append(f"{item.marker(shared.language)} {shared.explain(item.problem)}")
            if item.kind == "image":
                result.pictures[item.number] = item.problem or outcomes.get(item.number, "address")
        parts = [part for envelope in envelopes for part in envelope.content]
        if any(_is_empty_record(part) for part in parts):
            result.missing.append(shared.say("missing.excerpt"))
        if _has_words(parts) or any(item.address or not item.problem for item in items):
            draft = Draft(
                envelopes,
                items,
                [item for item, _ in earlier if not item.problem],
                older,
                instructions="" if conversation.briefed and not is_new_session else settings.instructions,
                names_speaker=not owner_of(settings, envelopes[0]),
                lacks_vision=not self._sees,
            )
            result.prompt = Prompt(tuple(images), prompt_text(draft, shared.language))
        elif not result.missing:
            result.missing.append(shared.say("missing.excerpt"))
        return result

    def _is_shown(self, item: Item) -> bool:
        return self._sees and item.kind == "image" and not item.problem

    async def _items(self, records: list[AttachmentRecord]) -> list[Item]:
        for record in records:
            await self._downloads.wait(record)
            if record.file and not record.file.path.exists():
                record.file, record.problem = None, Problem.NOT_FOUND
        copies = await self._copies([record.file.path for record in records if record.file])
        items = []
        for record in records:
            address = await self._address(record, copies)
            kind = "image" if record.file and record.file.is_picture else record.kind
            self._counts[kind] += 1
            item = Item(kind, self._counts[kind], address, record.problem)
            if not item.problem and kind == "image" and item.number > self._shared.limits.pictures_per_turn:
                item.problem = Problem.TOO_MANY
            if not item.problem and not item.address and not self._is_shown(item):
                item.problem = Problem.NOT_SHARED
            items.append(item)
        return items

    async def _copies(self, files: list[Path]) -> dict[Path, Path]:
        """All on one thread. More, or one beside the downloads, would lose their gain in passing the GIL about."""
        workspace, key = self._session.workspace, conversation_key(self._turn.conversation.id)
        if not (files and workspace and self._agent.settings.file_access == "path"):
            return {}
        return await asyncio.to_thread(copy_to_workspace, workspace, key, files)

    async def _address(self, record: AttachmentRecord, copies: dict[Path, Path]) -> str:
        """Empty where the agent has no way to get at the file."""
        shared = self._shared
        if record.file and record.file.path in copies:
            return str(copies[record.file.path])
        if not record.file or self._agent.settings.file_access == "none" or not shared.public_url:
            return ""
        await self._downloads.until_stored(record)  # The link finds the file by its row.
        token = shared.signer.sign(FILE_LINK, str(record.id), shared.link_lifetime)
        return f"{shared.public_url}/files/{token}/{quote(record.file.path.name)}"

    async def _earlier(self, already_shown: int) -> tuple[list[tuple[Item, AttachmentRecord]], list[Item]]:
        """A resumed model has lost its pictures: the latest go again, and older ones by address."""
        limit = self._shared.limits.pictures_per_turn
        groups = await self._shared.store.turns.earlier_pictures(self._turn, limit + EARLIER_PICTURES)
        groups = [[record for record in group if record.file and record.file.path.exists()] for group in groups]
        latest = groups[0] if groups and self._sees else []
        again = [record for record in latest if not record.is_suspect][: limit - already_shown]
        rest = [record for group in groups for record in group if record not in again][:EARLIER_PICTURES]
        items = await self._items([*again, *rest])
        for item in items[: len(again)]:
            item.problem = None
        older = [replace(item, problem=None) for item in items[len(again) :] if item.address]
        return list(zip(items, again, strict=False)), older

    async def _fit(self, pictures: list[tuple[Item, AttachmentRecord]], *, tight: bool) -> list[PromptImage]:
        files = [record.file for _, record in pictures if record.file]
        images = []
        for (item, _), fitted in zip(
            pictures, await fit_pictures(files, self._shared.limits, tight=tight), strict=True
        ):
            if isinstance(fitted, AttachmentError):
                item.problem = fitted.problem
                log.warning("media.unfit", number=item.number, problem=fitted.problem.value, detail=fitted.detail)
            else:
                images.append(PromptImage(item.number, fitted.path, fitted.mime_type, fitted.size))
        return images

    async def _with_own_reply(self, message: Message) -> Envelope:
        """Fills in a quote of our own reply, which platforms hand over without its text."""
        envelope, excerpt = message.envelope, message.envelope.quote
        if not excerpt or excerpt.kind != "own_reply" or excerpt.parts:
            return envelope
        clocks_agree = abs(message.received_at - envelope.created_at) < _CLOCKS_AGREE_WITHIN
        text = await self._shared.store.outbox.sent_text(
            self._turn.conversation.channel, envelope.chat.id, excerpt.receipt, excerpt.sent_at if clocks_agree else 0
        )
        return replace(envelope, quote=replace(excerpt, parts=(text,))) if text else envelope


def _has_words(parts: Iterable[Part]) -> bool:
    return any(
        _has_words(part.parts) if isinstance(part, Excerpt) else isinstance(part, str) and bool(part.strip())
        for part in parts
    )


def _is_empty_record(part: Part) -> bool:
    return isinstance(part, Excerpt) and part.kind == "record" and not part.parts
