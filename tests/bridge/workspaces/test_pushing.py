"""Pushes to the operator's repository and on to a server."""

import pytest

from bridge.workspaces.errors import Reason
from tests.support.projects import quiet_turn, refusal, turn, write


@pytest.fixture
def server(site):
    return site.add_server()


@pytest.fixture
async def workspace(site, server):
    workspace = await site.workspace(push_remote="origin")
    await turn(workspace, "echo one > one.txt")
    return workspace


async def test_pushes_add_to_one_branch_under_the_persons_name_and_touch_nothing_else(site, server, workspace):
    site.git("tag", "-a", "-m", "Private", "private")
    site.git("config", "push.followTags", "true")
    first = await workspace.push("张三 <x>", "Add one")
    assert first.link == f"https://git.example.com/merge_requests/new?source=refs/heads/{first.branch}"
    await turn(workspace, "git checkout -qb other; echo two > two.txt; git add -A; git commit -qm Two; touch three.txt")
    second, again = await workspace.push("张三 <x>", "Add more"), await workspace.push("张三 <x>", "Nothing")
    assert (second.branch, second.files) == (first.branch, ("one.txt", "three.txt", "two.txt"))
    assert (again.commit, again.new_commit, again.link) == (second.commit, False, first.link)
    log = site.git("log", "--format=%an|%cn|%s", f"main..{first.branch}", cwd=server)
    assert log == "张三 x|Operator|Add more\n张三 x|Operator|Add one"
    assert site.git("for-each-ref", "--format=%(refname:short)", cwd=server).split() == [first.branch, "main"]
    assert first.branch.startswith("dingbridge/")
    assert site.git("status", "--short", "--branch") == "## main"
    site.git("fsck", "--strict")


async def test_there_may_be_nothing_to_push_and_no_remote(site):
    workspace = await site.workspace()
    assert (await refusal(workspace.push("Alice", "None"))).reason is Reason.NOTHING_TO_PUSH
    await turn(workspace, "touch new")
    (site.home / ".gitconfig").unlink()
    pushed = await workspace.push("", "New")
    assert (pushed.remote, site.git("rev-parse", pushed.branch)) == (None, pushed.commit)


async def test_a_refused_push_keeps_the_branch_and_works_when_repeated(site, server, workspace):
    write(server, {"hooks/pre-receive": "#!/bin/sh\necho closed for the night; exit 1"})
    (server / "hooks/pre-receive").chmod(0o755)
    error = await refusal(workspace.push("Alice", "One"))
    assert error.reason is Reason.REMOTE_REFUSED and "closed for the night" in error.detail
    (server / "hooks/pre-receive").unlink()
    await workspace.push("Alice", "One")
    assert site.git("show", f"{error.branch}:one.txt", cwd=server) == "one"


@pytest.mark.parametrize("interference", ["checked out", "moved on the server"])
async def test_a_branch_that_someone_else_took_over_is_left_alone(site, server, workspace, interference):
    first = await workspace.push("Alice", "One")
    if interference == "checked out":
        site.git("worktree", "add", "--quiet", site.folder / "review", first.branch)
    else:
        site.git("clone", "--quiet", "--branch", first.branch, server, site.folder / "review")
        site.commit({"review.txt": "a reviewer's fix"}, cwd=site.folder / "review")
        site.git("push", "--quiet", cwd=site.folder / "review")
    await turn(workspace, "touch two.txt")
    second = await workspace.push("Alice", "Two")
    assert site.git("rev-parse", first.branch, cwd=server) == site.git("rev-parse", "HEAD", cwd=site.folder / "review")
    assert site.git("diff", "--name-only", "main", second.branch, cwd=server).split() == ["one.txt", "two.txt"]


async def test_a_branch_never_takes_back_the_projects_own_changes(site, workspace):
    first = await workspace.push("Alice", "One")
    site.commit({"theirs.txt": "theirs"})
    await workspace.sync()
    assert (await workspace.push("Alice", "Merged")).branch == first.branch
    assert site.git("diff", "--name-only", f"main...{first.branch}") == "one.txt"
    await workspace.undo()
    assert site.git("diff", "--name-only", f"main...{(await workspace.push('Alice', 'Back')).branch}") == "one.txt"


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
async def test_once_its_branch_is_merged_a_workspace_follows_again(site, workspace, how):
    first = await workspace.push("Alice", "One")
    site.git("merge", "--quiet", "--no-commit", how, first.branch)
    site.commit({"later.txt": "later"})
    assert (await quiet_turn(workspace)).followed == ("later.txt",)
    await turn(workspace, "touch two.txt")
    second = await workspace.push("Alice", "Two")
    assert second.branch != first.branch and second.files == ("two.txt",)


async def test_a_tree_that_git_finds_harmful_is_not_taken_in(site, workspace):
    await turn(workspace, """printf '[submodule "x"]\\npath = x\\nurl = --upload-pack=x\\n' > .gitmodules""")
    error = await refusal(workspace.push("Alice", "Bad"))
    assert error.reason is Reason.GIT_FAILED and "gitmodulesUrl" in error.detail
    assert site.git("branch", "--list", "dingbridge/*") == ""
