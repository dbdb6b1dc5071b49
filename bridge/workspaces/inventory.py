"""Lists, removes, saves and restores workspaces. It needs no config, and works whether or not the bridge is running."""

import asyncio
import os
import secrets
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bridge.media.disk import sync_to_disk
from bridge.workspaces import files
from bridge.workspaces.changes import Changes
from bridge.workspaces.checkout import Checkout
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.layout import Layout
from bridge.workspaces.locks import locked, operation
from bridge.workspaces.options import Owner
from bridge.workspaces.record import Record, load, store


@dataclass(frozen=True, slots=True)
class Summary:
    """`branch` is that of the last push. `unpushed` is also true when it could not be found out."""

    key: str
    agent: str
    owner: Owner
    folder: Path
    created: float
    size: int
    unpushed: bool
    branch: str | None


async def list_workspaces(root: Path) -> list[Summary]:
    summaries = []
    for layout in await asyncio.to_thread(_layouts, root):
        if record := await asyncio.to_thread(load, layout):
            try:
                async with locked(layout.operation_lock, wait=False):
                    unpushed = await _has_unpushed_work(layout)
            except (WorkspaceError, OSError):
                unpushed = True
            size = await asyncio.to_thread(files.size_on_disk, layout.folder)
            branch = record.pushed.branch if record.pushed else None
            summary = Summary(
                layout.key, record.agent, record.owner, layout.folder, record.created, size, unpushed, branch
            )
            summaries.append(summary)
    return summaries


async def remove_workspace(root: Path, key: str, *, force: bool = False) -> None:
    """Refuses during a turn, even when forced. The owner's next message gets a new workspace."""
    layout = next((each for each in await asyncio.to_thread(_layouts, root) if each.key == key), None)
    if layout is None:
        raise WorkspaceError(Reason.NOT_FOUND)
    async with operation(layout.operation_lock), locked(layout.turn_lock, wait=False):
        if not force and await _has_unpushed_work(layout):
            raise WorkspaceError(Reason.UNPUSHED_WORK)
        # Renamed first, so that a crash cannot leave half a checkout that looks like the person's changes.
        await asyncio.to_thread(layout.folder.rename, layout.root / f".removed-{secrets.token_hex(4)}")
    async with operation(layout.root / ".locks/removal"):
        await asyncio.to_thread(_delete_removed, layout.root)


async def save_work(root: Path, into: Path) -> list[str]:
    """Writes KEY.json and KEY.bundle into that folder for each workspace with changes. Returns the keys that failed."""
    failed = []
    for layout in await asyncio.to_thread(_layouts, root):
        try:
            async with operation(layout.operation_lock):
                if (record := await asyncio.to_thread(load, layout)) and await _save(layout, record, into):
                    blank = Record(agent=record.agent, owner=record.owner, sandbox=True, created=record.created)
                    description = blank.model_dump_json().encode()
                    await asyncio.to_thread(files.write_durably, into / f"{layout.key}.json", description)
        except WorkspaceError:
            failed.append(layout.key)
    return failed


async def restore_work(root: Path, saved: Path) -> list[str]:
    """Each workspace is made at its next use, with the saved work merged in.

    One that exists is left as it is, since it may hold newer work. Returns the keys of those.
    """
    kept = []
    for key, record in (await asyncio.to_thread(_read_saved, saved)).items():
        layout = Layout(root, key)
        async with operation(layout.operation_lock):
            if await asyncio.to_thread(layout.record.exists):
                kept.append(key)
            else:
                await asyncio.to_thread(_restore, layout, record, saved / f"{key}.bundle")
    return kept


def _layouts(root: Path) -> list[Layout]:
    real = root.resolve()
    return [Layout(real, record.parent.name) for record in sorted(real.glob("[!.]*/workspace.json"))]


async def _open(layout: Layout, record: Record) -> Changes:
    checkout = await asyncio.to_thread(Checkout, layout, record, os.environ.get("PATH", os.defpath))
    changes = Changes(layout, record, checkout)
    await changes.recover()
    return changes


async def _has_unpushed_work(layout: Layout) -> bool:
    if await asyncio.to_thread(layout.restored.exists):
        return True
    record = await asyncio.to_thread(load, layout)
    return bool(record and record.current and await (await _open(layout, record)).has_unpushed_work())


def _delete_removed(root: Path) -> None:
    for folder in root.glob(".removed-*"):
        files.remove(folder)


async def _save(layout: Layout, record: Record, into: Path) -> bool:
    target = into / f"{layout.key}.bundle"
    await asyncio.to_thread(into.mkdir, 0o700, parents=True, exist_ok=True)
    if await asyncio.to_thread(layout.restored.exists):
        await asyncio.to_thread(shutil.copy, layout.restored, target)
        return True
    if record.current is None:
        return False
    changes = await _open(layout, record)
    if (work := await changes.look()).tree == work.base.tree:
        return False
    with await asyncio.to_thread(target.open, "wb") as bundle:
        await changes.checkout.save(work, bundle)
    return True


def _read_saved(saved: Path) -> dict[str, Record]:
    records = {}
    for file in sorted(saved.glob("*.json")):
        try:
            record = Record.model_validate_json(file.read_bytes())
        except (OSError, ValidationError):
            raise WorkspaceError(Reason.DISK, f"{file} is damaged") from None
        key = record.owner.key(record.agent)
        if not (saved / f"{key}.bundle").is_file():
            raise WorkspaceError(Reason.NOT_FOUND, f"{key}.bundle")
        records[key] = Record(agent=record.agent, owner=record.owner, sandbox=True, created=time.time())
    return records


def _restore(layout: Layout, record: Record, bundle: Path) -> None:
    layout.folder.mkdir(mode=0o700, exist_ok=True)
    shutil.copyfile(bundle, layout.restored)
    sync_to_disk(layout.restored)
    store(layout, record)
