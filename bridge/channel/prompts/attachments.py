"""The attachments of one prompt: the number of each, and the address at which the agent finds it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from bridge.channel.fetching.downloads import Downloads
from bridge.channel.prompts.copying import WorkspaceCopier
from bridge.channel.prompts.wording import Item
from bridge.channel.sessions import OpenSession
from bridge.channel.settings import CoreSettings
from bridge.channel.signing import Signer
from bridge.model import Problem, conversation_key
from bridge.records import AttachmentRecord
from bridge.settings import AgentSettings

FILE_LINK = "file"


class Attached(NamedTuple):
    item: Item
    record: AttachmentRecord


class Attachments:
    """Each kind is numbered through the prompt, and one that fails keeps its number."""

    def __init__(
        self,
        conversation_id: int,
        session: OpenSession,
        agent: AgentSettings,
        downloads: Downloads,
        copier: WorkspaceCopier,
        signer: Signer,
        settings: CoreSettings,
    ) -> None:
        self.model_sees = session.live.accepts_images and agent.images
        self._conversation_id = conversation_id
        self._workspace = session.folder
        self._file_access = agent.file_access
        self._downloads = downloads
        self._copier = copier
        self._signer = signer
        self._settings = settings
        self._counts: Counter[str] = Counter()

    def is_shown(self, item: Item) -> bool:
        return self.model_sees and item.kind == "image" and not item.problem

    async def add(self, records: Sequence[AttachmentRecord]) -> list[Attached]:
        for record in records:
            if record.file and not record.file.path.exists():
                record.file, record.problem = None, Problem.NOT_FOUND
        copies = await self._copies([record.file.path for record in records if record.file])
        added = []
        for record in records:
            kind = "image" if record.file and record.file.is_picture else record.kind
            self._counts[kind] += 1
            item = Item(kind, self._counts[kind], await self._address(record, copies), record.problem, record.name)
            if kind == "image" and record.file and not record.file.is_picture:
                item.problem = Problem.UNSUPPORTED
            if not item.problem and kind == "image" and item.number > self._settings.limits.pictures_per_turn:
                item.problem = Problem.TOO_MANY
            if not item.problem and not item.address and not self.is_shown(item):
                item.problem = Problem.NOT_SHARED
            added.append(Attached(item, record))
        return added

    async def _copies(self, files: list[Path]) -> dict[Path, Path]:
        if not (files and self._workspace and self._file_access == "path"):
            return {}
        return await self._copier.copy(self._workspace, conversation_key(self._conversation_id), files)

    async def _address(self, record: AttachmentRecord, copies: dict[Path, Path]) -> str:
        """Empty where the agent has no way to get at the file."""
        settings = self._settings
        if record.file and record.file.path in copies:
            return str(copies[record.file.path])
        if not record.file or self._file_access == "none" or not settings.public_url:
            return ""
        await self._downloads.until_stored(record)  # The link finds the file by its row.
        token = self._signer.sign(FILE_LINK, str(record.id), settings.link_lifetime)
        return f"{settings.public_url}/files/{token}/{quote(record.file.path.name)}"
