"""Checkpoints, diff, undo, following and sync."""

import asyncio

import pytest

from bridge.workspaces.changes import FileChange, Synced
from bridge.workspaces.checkout import Checkout
from bridge.workspaces.errors import Reason
from tests.support.projects import POEM, files_in, printed, quiet_turn, refusal, turn, write


async def test_a_diff_has_new_deleted_and_binary_files_and_applies_to_the_project(site):
    workspace = await site.workspace()
    script = (
        "echo end >> poem.txt; rm src/app.py; echo 好 > '说 明.md'; printf '\\0\\1' > b.bin; mkdir build; touch build/x"
    )
    assert len(await turn(workspace, f"{script}; mkdir .dingbridge; touch .dingbridge/picture.png")) == 4
    diff = await workspace.diff()
    assert diff.files == (
        FileChange("b.bin", "added", None, None),
        FileChange("poem.txt", "modified", 1, 0),
        FileChange("src/app.py", "deleted", 0, 1),
        FileChange("说 明.md", "added", 1, 0),
    )
    write(site.folder, {"patch": diff.patch})
    site.git("apply", site.folder / "patch")
    assert files_in(site.project) == [".gitignore", "b.bin", "poem.txt", "说 明.md"]


async def test_undo_goes_back_one_changing_turn_at_a_time_and_across_a_restart(site):
    workspace = await site.workspace()
    await turn(workspace, "echo first > poem.txt; mkdir build; touch build/kept")
    assert await turn(workspace, "true") == ()
    await turn(workspace, "rm -r src; echo second > poem.txt; touch new; git add -A; git commit -qm Mine")
    assert await workspace.undo() == ("new", "poem.txt", "src/app.py")
    assert (workspace.folder / "poem.txt").read_text() == "first\n"
    workspace = await site.workspace()
    assert await workspace.undo() == ("poem.txt",)
    assert files_in(workspace.folder) == [".gitignore", "build/kept", "poem.txt", "src/app.py"]
    assert (await refusal(workspace.undo())).reason is Reason.NOTHING_TO_UNDO


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("rm poem.txt; mkdir poem.txt; touch poem.txt/x", ("poem.txt", "poem.txt/x")),
        ("rm -r src; touch src", ("src", "src/app.py")),
        ("mv src lib; ln -s lib src", ("lib/app.py", "src", "src/app.py")),
        ("rm poem.txt; ln -s src poem.txt", ("poem.txt",)),
        ("chmod +x poem.txt", ("poem.txt",)),
        ("git init -q tool; touch tool/a; git init -q tool/deep; touch tool/deep/b", ("tool/a", "tool/deep/b")),
        ("rm -rf .git; mkfifo pipe; touch -- -rf", ("-rf",)),
    ],
)
async def test_any_kind_of_change_is_counted_and_undone(site, script, changed):
    workspace = await site.workspace()
    assert await turn(workspace, script) == changed
    assert await workspace.undo() == changed
    assert files_in(workspace.folder) == files_in(site.project)
    assert (await workspace.diff()).files == ()


async def test_a_turn_that_never_finished_is_still_undone_by_itself(site):
    workspace = await site.workspace()
    async with workspace.turn():
        await printed(workspace, "touch interrupted")
        assert (await refusal(workspace.undo())).reason is Reason.BUSY
    assert await turn(workspace, "touch next") == ("next",)
    assert [await workspace.undo(), await workspace.undo()] == [("next",), ("interrupted",)]


async def test_a_turn_without_tools_starts_no_process(site, monkeypatch):
    workspace = await site.workspace()
    await turn(workspace, "touch mine")
    monkeypatch.setattr(asyncio, "create_subprocess_exec", None)
    assert await workspace.prepare() is False
    assert not (await quiet_turn(workspace)).behind


async def test_a_workspace_follows_the_project_only_while_it_has_no_changes(site):
    workspace = await site.workspace()
    site.commit({"second.txt": "2"})
    assert (await quiet_turn(workspace)).followed == ("second.txt",)
    assert await printed(workspace, "git status --short; git rev-parse HEAD") == site.git("rev-parse", "HEAD")
    # As a process that the agent left running would.
    write(workspace.folder, {"poem.txt": "mine"})
    site.commit({"third.txt": "3"})
    assert (await quiet_turn(workspace)).behind
    assert (workspace.folder / "poem.txt").read_text() == "mine"
    await workspace.undo()
    assert (await quiet_turn(workspace)).followed == ("third.txt",)


async def test_sync_merges_and_leaves_only_the_persons_change_in_the_diff(site):
    workspace = await site.workspace()
    await turn(workspace, "echo mine >> poem.txt")
    site.commit({"poem.txt": f"theirs\n{POEM}"})
    assert await workspace.sync() == Synced(("poem.txt",))
    assert (workspace.folder / "poem.txt").read_text() == f"theirs\n{POEM}mine\n"
    assert (await workspace.diff()).files == (FileChange("poem.txt", "modified", 1, 0),)
    assert await workspace.sync() == Synced()


async def test_a_conflict_keeps_both_sides_blocks_a_push_and_can_be_undone(site):
    workspace = await site.workspace()
    await turn(workspace, "echo mine > poem.txt; echo kept > src/app.py")
    (site.project / "src/app.py").unlink()
    site.commit({"poem.txt": "theirs\n"})
    assert (await workspace.sync()).conflicts == ("poem.txt", "src/app.py")
    both = "<<<<<<< workspace\nmine\n=======\ntheirs\n>>>>>>> incoming\n"
    assert [(workspace.folder / name).read_text() for name in ("poem.txt", "src/app.py")] == [both, "kept\n"]
    error = await refusal(workspace.push("Alice", "Mine"))
    assert (error.reason, error.files) == (Reason.UNRESOLVED_CONFLICT, ("poem.txt",))
    await workspace.undo()
    assert (workspace.folder / "poem.txt").read_text() == "mine\n"
    await workspace.sync()
    await turn(workspace, "echo both > poem.txt")
    assert (await workspace.push("Alice", "Mine")).files == ("poem.txt", "src/app.py")


async def test_a_sync_that_was_cut_short_is_taken_back(site, monkeypatch):
    workspace, merge = await site.workspace(), Checkout.merge
    await turn(workspace, "echo mine > poem.txt")
    site.commit({"poem.txt": "theirs\n", "new.txt": "new"})

    async def cut_short(*arguments):
        await merge(*arguments)
        write(workspace.folder.parent, {"checkpoints.git/index.lock": ""})
        raise asyncio.CancelledError

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(Checkout, "merge", cut_short)
        await workspace.sync()
    workspace = await site.workspace()
    assert await printed(workspace, "cat poem.txt; ls") == "mine\npoem.txt\nsrc"


async def test_undoing_the_removal_of_an_ignore_rule_keeps_the_files_that_it_hid(site):
    workspace = await site.workspace()
    await turn(workspace, "mkdir build; touch build/precious")
    await turn(workspace, "rm .gitignore; touch new")
    assert await workspace.undo() == (".gitignore", "new")
    assert files_in(workspace.folder) == [".gitignore", "build/precious", "poem.txt", "src/app.py"]
    assert (await workspace.diff()).files == ()
