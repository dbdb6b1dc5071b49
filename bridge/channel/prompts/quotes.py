"""Filling in quotes, which platforms often hand over without their content.

What is found is stored with the quoting message, with copies of its files. From then on it is part of that
conversation: for a retry, for `zoom`, after a change of session, and after the quoted conversation is deleted.
"""

import asyncio
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bridge.channel.fetching.downloads import Downloads
from bridge.channel.prompts.quoted_replies import Span, meant_among
from bridge.media.disk import opened, replacing, sync_to_disk
from bridge.media.names import file_type, stored_name
from bridge.media.pictures import check_picture
from bridge.model import (
    Attachment,
    AttachmentError,
    Excerpt,
    OutboundFile,
    Part,
    Problem,
    StoredFile,
    attachments_in,
)
from bridge.records import AttachmentRecord, Message
from bridge.settings import Limits
from bridge.store.quotes import QuotedMessages, SentReply
from bridge.store.records import Turn

# A question that quoted an answer holds that answer's question, and so on. Only so many levels are passed on.
_DEEPEST = 6


@dataclass(frozen=True, slots=True)
class _Content:
    """`records` line up with the attachments in the quote."""

    quote: Excerpt
    records: list[AttachmentRecord]


class Quotes:
    def __init__(self, quoted: QuotedMessages) -> None:
        self._quoted = quoted

    async def fill_in(self, turn: Turn, downloads: Downloads, folder: Path, limits: Limits) -> None:
        """Changes the turn's messages, whose own downloads must have ended. `folder` is for the copies of files."""
        for message in turn.messages:
            if not (quote := message.envelope.quote):
                continue
            given = _Content(quote, message.attachments[len(list(attachments_in(message.envelope.parts))) :])
            if quote.kind == "own_reply":
                found = await self._with_reply(turn, message, given, limits)
            else:
                found = await self._with_message(turn, given, limits)
            if (found := await self._with_files(turn, found)) != given:
                records = [await downloads.settled(record) for record in found.records]
                copies = await asyncio.to_thread(_copied_into, folder, records)
                # Without its receipt and its time, it is not looked up again.
                envelope = replace(message.envelope, quote=replace(found.quote, receipt="", sent_at=0))
                await self._quoted.rewrite(message, envelope, copies, time.time())

    async def with_names(self, turn: Turn) -> list[Message]:
        """The turn's messages. A person who is mentioned by id gets the name that this chat knows them by."""
        people = {person for message in turn.messages for person in message.envelope.mentions}
        if not (names := people and await self._quoted.names_of(turn, people)):
            return turn.messages
        return [
            replace(
                each, envelope=replace(each.envelope, mentions=tuple(names.get(m, m) for m in each.envelope.mentions))
            )
            for each in turn.messages
        ]

    async def _with_message(self, turn: Turn, given: _Content, limits: Limits) -> _Content:
        quote = given.quote
        if not quote.receipt or (quote.parts and all(record.file for record in given.records)):
            return given
        if held := await self._quoted.message(turn, quote.receipt):
            count = len(list(attachments_in(held.envelope.parts)))
            name = quote.label or held.envelope.sender.name
            return _Content(replace(quote, label=name, parts=held.envelope.parts), held.attachments[:count])
        # Some platforms do not say who wrote what is quoted.
        replies = await self._quoted.replies_with(turn, quote.receipt)
        return await self._as_replied(turn, given, replies, limits) if replies else given

    async def _with_files(self, turn: Turn, given: _Content) -> _Content:
        records = [
            (await self._quoted.file_like(turn, attachment) if record.problem else None) or record
            for attachment, record in zip(attachments_in(given.quote.parts), given.records, strict=True)
        ]
        return _Content(given.quote, records)

    async def _with_reply(self, turn: Turn, message: Message, given: _Content, limits: Limits) -> _Content:
        quote = given.quote
        replies = await self._quoted.replies_with(turn, quote.receipt) if quote.receipt else []
        if not replies and (span := Span.of(quote, message)):
            replies = meant_among(await self._quoted.replies_between(turn, *span.searched), quote, span)
        return await self._as_replied(turn, given, replies, limits) if replies else given

    async def _as_replied(self, turn: Turn, given: _Content, replies: Sequence[SentReply], limits: Limits) -> _Content:
        """The replies, and then an entry for each message that they answered."""
        parts, records = list(given.quote.parts), list(given.records)
        if not parts or not all(record.file for record in records):
            files = [each.reply.file for each in replies if each.reply.file]
            records = [await asyncio.to_thread(_record_of, file, limits) for file in files]
            parts = ["\n".join(each.reply.text for each in replies if each.reply.text)]
            parts += [Attachment("image" if file.is_picture else "file", {}, file.name) for file in files]
        for message in await self._quoted.question_of(turn, replies[0].reply):
            envelope = message.envelope
            content = envelope.content if _depth(envelope.content) < _DEEPEST else envelope.parts
            parts.append(
                Excerpt("entry", envelope.trigger.label if envelope.trigger else envelope.sender.name, content)
            )
            records += message.attachments[: len(list(attachments_in(content)))]
        return _Content(replace(given.quote, kind="own_reply", parts=tuple(filter(None, parts))), records)


def _depth(parts: Sequence[Part]) -> int:
    return max((1 + _depth(part.parts) for part in parts if isinstance(part, Excerpt)), default=0)


def _record_of(sent: OutboundFile, limits: Limits) -> AttachmentRecord:
    record = AttachmentRecord(0, "image" if sent.is_picture else "file", sent.name)
    try:
        record.file = StoredFile(sent.path, file_type(sent.path, sent.name), sent.path.stat().st_size)
        with suppress(AttachmentError):
            record.file = check_picture(sent.path, limits.picture_pixels)
    except OSError:
        record.file, record.problem = None, Problem.NOT_FOUND
    return record


def _copied_into(folder: Path, records: Sequence[AttachmentRecord]) -> list[AttachmentRecord]:
    copies = []
    for record in records:
        try:
            copies.append(replace(record, file=record.file and _copy(record.file, record.name, folder)))
        except OSError as error:
            problem = Problem.NOT_FOUND if isinstance(error, FileNotFoundError) else Problem.DISK_FULL
            copies.append(replace(record, file=None, problem=problem))
    return copies


def _copy(file: StoredFile, name: str, folder: Path) -> StoredFile:
    path = file.path
    if path.parent != folder:
        path = folder / stored_name(name, file.mime_type, time.time())
        folder.mkdir(parents=True, exist_ok=True)
        with (
            file.path.open("rb") as source,
            opened(folder, folder=True) as parent,
            replacing(path.name, parent) as copy,
        ):
            shutil.copyfileobj(source, copy)
    sync_to_disk(path)
    return replace(file, path=path)
