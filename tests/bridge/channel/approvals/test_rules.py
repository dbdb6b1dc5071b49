"""Which requests go unasked, in a real checkout. tests/real has the same with real agents and the sandbox."""

import os
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bridge.agents.events import PermissionRequest
from bridge.channel.approvals.rules import Rules
from bridge.channel.registries import RunningAgent
from bridge.channel.workspaces import workspace_of
from bridge.model import Sender, Trigger
from bridge.records import Message
from bridge.settings import AcpSettings, ChannelSettings
from bridge.store.records import Turn
from tests.support.core import CHANNEL, GROUP
from tests.support.projects import Site, write


def on_files(*paths, kind="edit"):
    return PermissionRequest("r", "", "", (), kind=kind, paths=tuple(map(str, paths)))


def running(command, folder=""):
    return PermissionRequest("r", "", "", (), kind="execute", command=command, folder=str(folder))


@pytest.fixture
async def team(rig, tmp_path):
    """A group that shares one conversation. `rules` makes those of a turn in it."""
    site = Site(tmp_path / "site")
    site.commit({"src/app.py": "", ".gitignore": "data/\n*.db\n"})
    workspaces = site.workspaces()
    first = await rig.store.conversations.open(CHANNEL, GROUP, Sender("ann"), "")

    def agent(name="main", **keys):
        return RunningAgent(name, AcpSettings(command="sh", cwd=site.project, **keys), None, workspaces)

    def rules(by="ann", approvers="asker", plans=False, conversation=first, trigger=None, **keys):
        envelope = replace(rig.envelope("", by=by, chat=GROUP), trigger=trigger and Trigger(trigger, ""))
        turn = Turn(1, conversation, [], Message(1, envelope, 0), 0)
        channel = ChannelSettings(type="fake", agent="main", approvers=approvers)
        return Rules(rig.store.requests, turn, agent(**keys), channel, plans=plans)

    await (workspace := workspace_of(first, agent())).prepare()
    return SimpleNamespace(rules=rules, folder=workspace.folder, conversation=first)


async def approved_among(rules, paths, kind="edit"):
    return [path for path in paths if await rules.verdict(on_files(path, kind=kind))]


async def test_only_edits_that_undo_takes_back_and_that_run_nothing_go_unasked(team):
    folder = team.folder
    write(folder, {"config/qwen.json": "", "notes": "", ".qwen/x": "", ".claude/x": ""})
    (folder / ".qwen/settings.json").symlink_to("../config/qwen.json")
    (folder / "out").symlink_to(folder.parent / "home")
    (folder / "inner").symlink_to(".git")
    (folder / "loop").symlink_to("loop")
    os.link(folder / ".claude/x", folder / "second-name")
    ordinary = ["src/app.py", folder / "new/页面 [id].tsx", ":!odd", ".env.example", "src/environment.py", "HEAD.md"]
    outside = ["../home/.bashrc", "src/../../x", "/etc/hosts", f"{folder}-other/x", "out/x", "src/../notes", "a\0b"]
    run_things = [".git/config", "src/.git", ".GIT/hooks/x", "src/HEAD", ".gitattributes", ".husky/pre-commit"]
    run_things += [".qwen/settings.json", ".opencode/plugin/a.js", "opencode.json", ".mcp.json", ".env", "src/.env.x"]
    run_things += [".github/workflows/ci.yml", "prettier.config.js", "inner/config", "config/qwen.json", "second-name"]
    not_undone = ["data/users.csv", "src/local.db", ".gitignore", ".dingbridge/c1/a.png"]
    not_files = [".", "src", "notes/x", "loop", "x" * 5000]
    assert await approved_among(team.rules(), [*ordinary, *outside, *run_things, *not_undone, *not_files]) == ordinary
    assert await approved_among(team.rules(), ["src/local.db", ".env", *outside], "read") == ["src/local.db", ".env"]
    for request in (on_files("notes", "../x", kind="move"), on_files("src", kind="delete"), on_files()):
        assert await team.rules().verdict(request) is None
    assert await team.rules().verdict(on_files("notes", kind="other")) is None
    for elsewhere in ({"sandbox": False}, {"workspace": "shared"}):
        assert await team.rules(**elsewhere).verdict(on_files("notes")) is None


async def test_an_approved_command_is_remembered_exactly_and_for_one_person_agent_and_conversation(team, rig):
    await team.rules().note_approved(running("make test"))
    for folder in ("", ".", team.folder):
        assert await team.rules().verdict(running("make test", folder)) == "approve"
    for other in (running("make test; touch x"), running("make"), *(running("make test", f) for f in ("src", "/tmp"))):
        assert await team.rules().verdict(other) is None
    await rig.store.conversations.close(team.conversation.id)
    following = await rig.store.conversations.open(CHANNEL, GROUP, Sender("ann"), "")
    others = [{"by": "bob"}, {"name": "api"}, {"conversation": following}, {"approvers": "admins"}, {"sandbox": False}]
    for other in others:
        assert await team.rules(**other).verdict(running("make test")) is None, other


async def test_the_operators_list_holds_in_the_project_and_never_while_planning(team):
    listed = {"allow_commands": ["make *"], "approvers": "admins"}
    folders = ["", "src", team.folder / "src", "..", "/tmp"]
    verdicts = [await team.rules(**listed).verdict(running("make test", folder)) for folder in folders]
    assert verdicts == ["approve", "approve", "approve", None, None]
    await team.rules().note_approved(running("ls"))
    planning = team.rules(plans=True, allow_commands=["make *"])
    requests = [running("make test"), running("ls"), on_files("src/app.py"), on_files("src/app.py", kind="read")]
    assert [await planning.verdict(request) for request in requests] == ["deny", "deny", "deny", "approve"]


async def test_a_turn_on_data_from_outside_neither_uses_nor_adds_to_a_persons_approvals(team):
    await team.rules().note_approved(running("make deploy"))
    verdicts = [await team.rules(trigger=each).verdict(running("make deploy")) for each in ("schedule", "hook", "ask")]
    assert verdicts == ["approve", None, None]
    await team.rules(trigger="hook").note_approved(running("make clean"))
    assert await team.rules().verdict(running("make clean")) is None
    assert await team.rules(trigger="hook", allow_commands=["make *"]).verdict(running("make test")) == "approve"


async def test_in_a_shared_conversation_only_the_operators_list_covers_work_in_the_background(team):
    command, edit = (replace(each, is_background=True) for each in (running("make test"), on_files("src/app.py")))
    await team.rules().note_approved(running("make test"))
    assert [await team.rules().verdict(each) for each in (command, edit)] == [None, None]
    assert await team.rules(allow_commands=["make *"]).verdict(command) == "approve"
    own = team.rules(conversation=replace(team.conversation, owner="ann"))
    assert await own.verdict(command) == "approve"
