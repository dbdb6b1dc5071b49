"""What a new workspace holds, for each kind of project."""

import asyncio

import psutil
import pytest

from bridge.workspaces.checkout import Checkout
from bridge.workspaces.errors import Reason
from tests.support.agent_turns import until
from tests.support.projects import ALICE, files_in, printed, quiet_turn, refusal, turn, write


async def test_a_checkout_has_what_is_committed_and_nothing_private(site):
    site.git("remote", "add", "origin", "https://user:hunter2@git.example.com/app.git")
    site.git("checkout", "--quiet", "-b", "dingbridge/bob")
    site.commit({"bobs.txt": "a colleague's work"})
    colleagues = site.git("rev-parse", "HEAD")
    site.git("checkout", "--quiet", "main")
    write(site.project, {".env": "KEY=1", "draft.txt": "untracked", "src/app.py": "half done"})
    workspace = await site.workspace()
    assert files_in(workspace.folder) == [".gitignore", "poem.txt", "src/app.py"]
    assert await printed(workspace, "cat src/app.py; git status --short --branch; git remote") == "print(1)\n## main"
    assert await printed(workspace, "git rev-parse HEAD") == site.git("rev-parse", "HEAD")
    assert await printed(workspace, f"git cat-file -e {colleagues} || echo absent") == "absent"
    assert not [path for path in site.root.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


async def test_the_agent_works_in_the_same_subfolder(site):
    workspace = await site.workspace(cwd=site.project / "src")
    assert await turn(workspace, "echo 'print(2)' > app.py") == ("src/app.py",)


async def test_a_folder_that_its_repository_ignores_is_a_plain_folder(site):
    write(site.project, {"build/notes.txt": "mine"})
    workspace = await site.workspace(cwd=site.project / "build")
    assert files_in(workspace.folder) == ["notes.txt"]
    assert not (workspace.folder.parent / "poem.txt").exists()


async def test_a_plain_folder_is_copied_exactly_but_for_secrets_and_ignored_files(empty_site):
    site = empty_site
    private = {".env": "A=1", "api/.env.local": "B=1", "my config.toml": "secret", "data/bridge.db": "chats"}
    rules = {".gitignore": "*.log\n!.env\n", ".gitattributes": "* text=auto\n"}
    write(site.project, {"dos.txt": "a\r\nb\r\n", "x.log": "", ".env.example": "A=", **rules, **private})
    site.commit({"lib.py": "pass"}, cwd=site.project / "inner")
    workspace = await site.workspace(hidden=(site.project / "my config.toml", site.project / "data"))
    assert files_in(workspace.folder) == [".env.example", ".gitattributes", ".gitignore", "dos.txt", "inner/lib.py"]
    assert (workspace.folder / "dos.txt").read_bytes() == b"a\r\nb\r\n"
    assert await printed(workspace, "git status --short") == ""
    assert not (site.project / ".git").exists()

    write(site.project, {"new.txt": "new"})
    (site.project / "dos.txt").unlink()
    assert (await quiet_turn(workspace)).followed == ("dos.txt", "new.txt")
    await turn(workspace, "echo mine > mine.txt")
    assert (await refusal(workspace.push("Alice", "Mine"))).reason is Reason.NO_REPOSITORY


async def test_an_empty_folder_and_a_repository_without_a_commit_work(empty_site):
    workspace = await empty_site.workspace()
    assert await turn(workspace, "echo one > first.txt") == ("first.txt",)
    empty_site.git("init", "--quiet")
    pushed = await workspace.push("Alice", "First")
    assert empty_site.git("show", f"{pushed.branch}:first.txt") == "one"


async def test_a_shallow_clone_and_a_linked_work_tree_work(site):
    site.commit({"second.txt": "2"})
    site.git("clone", "--quiet", "--depth=1", f"file://{site.project}", site.folder / "shallow")
    site.git("worktree", "add", "--quiet", "-b", "side", site.folder / "linked")
    for name, commits in (("shallow", "1"), ("linked", "2")):
        workspace = await site.workspace(agent=name, cwd=site.folder / name)
        assert await printed(workspace, "git rev-list --count HEAD") == commits
        site.commit({"third.txt": name}, cwd=site.folder / name)
        assert (await quiet_turn(workspace)).followed == ("third.txt",)
        await turn(workspace, "touch mine")
        assert (await workspace.push("Alice", "Mine")).files == ("mine",)


async def test_submodules_are_there_follow_and_stay_submodules_in_a_push(site):
    site.commit({"lib.py": "one"}, cwd=site.folder / "library")
    site.git("submodule", "add", "--quiet", site.folder / "library", "vendor/lib")
    site.commit({})
    workspace = await site.workspace()
    assert await printed(workspace, "cat vendor/lib/lib.py; git status --short") == "one"
    site.commit({"lib.py": "two"}, cwd=site.project / "vendor/lib")
    site.commit({})
    assert (await quiet_turn(workspace)).followed == ("vendor/lib/lib.py",)

    await turn(workspace, "echo mine > mine.txt")
    await turn(workspace, "echo edited > vendor/lib/lib.py")
    error = await refusal(workspace.push("Alice", "Mine"))
    assert (error.reason, error.files) == (Reason.SUBMODULE_CHANGED, ("vendor/lib/lib.py",))
    await workspace.undo()
    assert site.git("diff", "--name-only", "main", (await workspace.push("Alice", "Mine")).branch) == "mine.txt"


async def test_projects_that_cannot_be_used_are_refused(site):
    assert (await refusal(site.workspace(cwd=site.folder / "gone"))).reason is Reason.NO_PROJECT
    writable = site.workspaces(sandbox=True, allow_write=(site.folder,))
    assert (await refusal(writable.read_project())).reason is Reason.PROJECT_WRITABLE
    site.commit({".gitignore": "", ".env": "SECRET=1"})
    assert (await refusal(site.workspace(hidden=(site.project / ".env",)))).reason is Reason.SECRET_COMMITTED


async def test_a_checkout_that_was_cut_short_is_made_again(site, monkeypatch):
    create = Checkout.create

    async def cut_short(checkout, version):
        await create(checkout, version)
        next(site.root.glob("*/work/poem.txt")).unlink()
        raise asyncio.CancelledError

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(Checkout, "create", cut_short)
        await site.workspace()
    workspace = await site.workspace()
    assert "poem.txt" in files_in(workspace.folder)
    assert (await workspace.diff()).files == ()


async def test_setup_runs_once_and_what_it_makes_is_no_change(site):
    announced = []

    async def announce():
        announced.append(True)

    for _ in range(2):
        workspace = site.workspaces(setup="mkdir -p deps && echo ran >> deps/log").get(ALICE)
        await asyncio.gather(workspace.prepare(announce), workspace.prepare(announce))
    assert ((workspace.folder / "deps/log").read_text(), announced) == ("ran\n", [True])
    site.commit({"new.txt": "new"})
    assert (await quiet_turn(workspace)).followed == ("new.txt",)
    assert (workspace.folder / "deps/log").exists()


async def test_a_failed_setup_gives_the_end_of_its_output_and_is_tried_again_on_newer_code(site):
    workspace = site.workspaces(setup="touch junk; seq 5000; cat needed.txt").get(ALICE)
    error = await refusal(workspace.prepare())
    assert error.reason is Reason.SETUP_FAILED
    assert "5000\ncat: needed.txt" in error.detail and len(error.detail) <= 2000
    site.commit({"needed.txt": "here"})
    await workspace.prepare()
    assert (await workspace.diff()).files == ()


async def test_a_setup_that_hangs_is_ended_with_its_children(site):
    error = await refusal(site.workspace(setup="sleep 600 & echo $!; wait", setup_timeout=0.5))
    assert error.reason is Reason.SETUP_TIMED_OUT
    child = int(error.detail)
    await until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


async def test_a_shared_workspace_is_the_project_itself_with_the_operators_home(site):
    workspace = await site.workspace(private=False)
    assert await printed(workspace, "pwd; echo $HOME") == f"{site.project}\n{site.home}"
    assert workspace.attachments_parent == site.project
    assert await turn(workspace, "touch made") == ()
    assert (site.project / "made").exists()
    assert (await refusal(workspace.undo())).reason is Reason.SHARED
