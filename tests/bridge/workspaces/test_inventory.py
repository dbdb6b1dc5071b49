"""Listing, removing, saving and restoring."""

import shutil
import sys
from dataclasses import replace

from bridge.workspaces.errors import Reason
from bridge.workspaces.inventory import list_workspaces, remove_workspace, restore_work, save_work
from tests.support.bridge import run_command
from tests.support.projects import ALICE, BOB, POEM, files_in, printed, refusal, turn, write


async def test_the_list_says_whose_each_is_and_which_has_unpushed_work(site):
    assert await list_workspaces(site.root) == []
    alice, bob = await site.workspace(ALICE), await site.workspace(BOB)
    write(alice.folder, {"big": bytes(1 << 20)})
    listed = {each.owner.person_name: each for each in await list_workspaces(site.root)}
    assert (listed["Alice"].unpushed, listed["Bob"].unpushed) == (True, False)
    assert listed["Alice"].size > 1 << 20 > listed["Bob"].size
    assert (listed["Bob"].key, listed["Bob"].owner.chat_name) == (bob.key, "Backend")
    pushed = await alice.push("Alice", "Big")
    assert {(each.branch, each.unpushed) for each in await list_workspaces(site.root)} == {
        (pushed.branch, False),
        (None, False),
    }


async def test_unpushed_work_is_removed_only_by_force_even_from_the_stash(site):
    workspace = await site.workspace()
    for script in ("echo mine > poem.txt", "git stash -q"):
        await turn(workspace, script)
        assert (await refusal(remove_workspace(site.root, workspace.key))).reason is Reason.UNPUSHED_WORK
    assert (await refusal(remove_workspace(site.root, "..", force=True))).reason is Reason.NOT_FOUND
    await remove_workspace(site.root, workspace.key, force=True)
    assert sorted(path.name for path in site.root.iterdir()) == [".locks", ".projects"]
    assert await workspace.prepare() is True
    assert await printed(workspace, "git stash list; head -1 poem.txt") == "line 1"
    assert await workspace.prepare() is False


async def test_another_process_cannot_remove_a_workspace_during_a_turn(site):
    workspace = await site.workspace()
    program = (
        "import asyncio, pathlib, sys; from bridge.workspaces.inventory import remove_workspace\n"
        "asyncio.run(remove_workspace(pathlib.Path(sys.argv[1]), sys.argv[2], force=True))"
    )
    command = (sys.executable, "-c", program, site.root, workspace.key)
    async with workspace.turn():
        assert "WorkspaceError: busy" in (await run_command(*command, env=site.environment)).stderr
    assert (await run_command(*command, env=site.environment)).code == 0
    assert not workspace.folder.exists()


async def test_saved_work_is_restored_into_a_project_that_has_lost_its_history(site):
    alice, saved = await site.workspace(ALICE), site.folder / "backup"
    await site.workspace(BOB)
    await turn(alice, "echo mine >> poem.txt; rm src/app.py; printf '\\0' > new.bin")
    assert await save_work(site.root, saved) == []
    assert files_in(saved) == [f"{alice.key}.bundle", f"{alice.key}.json"]
    assert await restore_work(site.root, saved) == [alice.key]

    shutil.rmtree(site.state)
    shutil.rmtree(site.project / ".git")
    site.commit({"poem.txt": f"theirs\n{POEM}"})
    assert await restore_work(site.root, saved) == []
    assert [each.unpushed for each in await list_workspaces(site.root)] == [True]
    await save_work(site.root, site.folder / "second")
    assert files_in(site.folder / "second") == files_in(saved)
    alice = await site.workspace(ALICE)
    assert files_in(alice.folder) == [".gitignore", "new.bin", "poem.txt"]
    assert (alice.folder / "poem.txt").read_text() == f"theirs\n{POEM}mine\n"


async def test_a_state_folder_can_be_moved(site):
    await turn(await site.workspace(), "touch mine")
    site.root = site.state.rename(site.folder / "moved") / "workspaces"
    workspace = await site.workspace()
    assert await printed(workspace, "git status --short") == "?? mine"
    assert await workspace.undo() == ("mine",)


async def test_a_workspace_that_cannot_be_read_does_not_keep_the_others_from_being_saved(site):
    alice, bob = [await site.workspace(owner) for owner in (ALICE, BOB)]
    write(bob.folder, {"mine": "x"})
    shutil.rmtree(site.root / alice.key / "checkpoints.git")
    assert await save_work(site.root, site.folder / "backup") == [alice.key]
    assert files_in(site.folder / "backup") == [f"{bob.key}.bundle", f"{bob.key}.json"]


async def test_attachments_are_removed_though_setup_fails_and_the_owners_name_is_kept(site):
    workspace = site.workspaces(setup="exit 1").get(ALICE)
    await refusal(workspace.prepare())
    write(workspace.folder, {".dingbridge/c1/picture.png": ""})
    nameless = site.workspaces(setup="exit 1").get(replace(ALICE, chat_name="", person_name=""))
    await nameless.remove_attachments("c1")
    assert not (workspace.folder / ".dingbridge/c1").exists()
    await refusal(nameless.prepare())
    assert [each.owner.person_name for each in await list_workspaces(site.root)] == ["Alice"]


async def test_a_repository_that_another_agent_writes_in_is_refused(site):
    workspaces = site.workspaces(cwd=site.project / "src", written_by_others=(site.project / "web",))
    assert (await refusal(workspaces.read_project())).reason is Reason.PROJECT_WRITABLE
