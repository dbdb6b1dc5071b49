"""Writes a conversation as one markdown page, beside a folder of its files."""

import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from bridge.kit.markdown.rendering import render
from bridge.media.names import stored_name
from bridge.model import Attachment, Json, Part, conversation_key, turn_reference, well_formed
from bridge.records import AttachmentRecord, Message
from bridge.store.connection import Connection
from bridge.store.records import Outgoing
from bridge.store.whole_conversation import WholeAnswer, all_said, title_of
from bridge.texts import local_time

_PAGE, _FILES = "conversation.md", "files"
_MARKUP = re.compile(r"[\\`*\[\]<>&#|~$]|(?<![^\W_])_|_(?![^\W_])|^ *[-+=]", re.MULTILINE)


def export_conversation(db: Connection, files_dir: Path, conversation_id: int, folder: Path) -> Json | None:
    """None if there is no such conversation. The page gets its name only once it is whole."""
    if (title := title_of(db, conversation_id)) is None:
        return None
    folder.mkdir(parents=True, exist_ok=True)
    entries, partial = _Entries(folder), folder / f"{_PAGE}.partial"
    with partial.open("w", encoding="utf-8") as page:
        page.write(f"# {conversation_key(conversation_id)} {_line(title)}\n")
        for said in all_said(db, files_dir, conversation_id):
            page.write(well_formed(f"\n{entries.markdown(said)}\n"))
    partial.rename(folder / _PAGE)
    return {"file": str(folder / _PAGE), "files": entries.copied, "missing": entries.missing}


class _Entries:
    """Words each entry, and copies the files that it names."""

    def __init__(self, folder: Path) -> None:
        self.copied = self.missing = 0
        self._folder = folder

    def markdown(self, said: Message | WholeAnswer | Outgoing) -> str:
        if isinstance(said, Message):
            sender = said.envelope.sender
            body = "\n\n".join(self._parts(said.envelope.content, iter(said.attachments)))
            return _entry(sender.name or sender.id, said.received_at, body)
        if isinstance(said, WholeAnswer):
            # The quote ends any code block that the agent left open.
            body = _quoted(render(said.text, tables="keep"))
            return _entry(f"{said.agent or 'agent'} ({turn_reference(said.turn_id)})", said.at, body)
        if file := said.reply.file:
            body = self._copy(file.path, stored_name(file.name, "", said.created_at), file.name, file.is_picture)
        else:
            body = _plain(said.reply.text)
        return _entry("dingbridge", said.created_at, body)

    def _parts(self, parts: Iterable[Part], records: Iterator[AttachmentRecord]) -> Iterator[str]:
        for part in parts:
            if isinstance(part, str):
                yield _plain(part)
            elif isinstance(part, Attachment):
                yield self._attachment(next(records, AttachmentRecord(0, part.kind, part.name)))
            else:
                label = _line(f"{part.kind.replace('_', ' ')} {part.label}")
                yield _quoted("\n\n".join([f"*{label}*", *self._parts(part.parts, records)]))

    def _attachment(self, record: AttachmentRecord) -> str:
        if not record.file:
            return self._gap(record.name or record.kind, record.problem or "not fetched")
        return self._copy(record.file.path, record.file.path.name, record.name or record.kind, record.file.is_picture)

    def _copy(self, source: Path, file_name: str, label: str, is_picture: bool) -> str:
        if not source.is_file():
            return self._gap(label, "no longer stored")
        (self._folder / _FILES).mkdir(exist_ok=True)
        shutil.copyfile(source, self._folder / _FILES / file_name)
        self.copied += 1
        return f"{'!' * is_picture}[{_line(label)}]({_FILES}/{quote(file_name)})"

    def _gap(self, label: str, reason: str) -> str:
        self.missing += 1
        return f"*({_line(label)}: {reason.replace('_', ' ')})*"


def _entry(who: str, at: float, body: str) -> str:
    return f"## {_line(who)}, {local_time(at)}\n\n{body}"


def _plain(text: str) -> str:
    """What people write is not markdown. Indentation is kept, as spaces that start no code block."""
    lines = (_MARKUP.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", line) for line in text.strip().splitlines())
    spaced = (re.sub(r"^ +", lambda found: "\u00a0" * len(found[0]), line.expandtabs(4)) for line in lines)
    return "  \n".join(spaced)


def _line(text: str) -> str:
    return _plain(" ".join(text.split()))


def _quoted(markdown: str) -> str:
    """The indentation of a tab depends on its column, so the margin is four wide."""
    return "\n".join(f"  > {line}" for line in markdown.split("\n"))
