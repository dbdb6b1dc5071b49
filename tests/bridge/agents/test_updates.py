import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.agents.diffs import unified_diff
from bridge.agents.events import AgentEvent, ImageOutput, PermissionOption, Resource, Text, ToolCall, Working
from bridge.agents.permissions import interpret_permission, permission_outcome
from bridge.agents.updates import interpret_update

quick = settings(derandomize=True, deadline=None, database=None)


def chunk(text, kind="agent_message_chunk", **fields):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}, **fields}


@pytest.mark.parametrize(
    ("update", "event"),
    [
        (chunk("hi"), Text("hi")),
        (chunk("half \ud83d"), Text("half \ud83d")),
        (chunk(""), Working()),
        (chunk("hm", "agent_thought_chunk"), Working()),
        (chunk("echo", "user_message_chunk"), Working()),
        (chunk("inner", _meta={"parentToolCallId": "1"}), Working()),
        (chunk("job done", _meta={"source": "background_notification"}), Working()),
        (
            chunk("", content={"type": "image", "data": "AA==", "mimeType": "image/png"}),
            ImageOutput("AA==", "image/png"),
        ),
        ({"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Read"}, ToolCall("1", "Read")),
        ({"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "failed"}, ToolCall("1", "", "failed")),
        ({"sessionUpdate": "usage_update"}, Working()),
    ],
)
def test_updates_become_events(update, event):
    assert interpret_update(update) == event


def test_each_state_of_a_plan_is_a_new_tool_call():
    first, second = (
        interpret_update({"sessionUpdate": "plan", "entries": [{"content": "Build", "status": status}]})
        for status in ("pending", "in_progress")
    )
    assert first.id != second.id
    assert second.title == "Build"


@pytest.mark.parametrize(
    ("call", "detail"),
    [
        ({"kind": "execute", "rawInput": {"command": "a\n" * 5000, "description": "safe"}}, "a\n" * 5000),
        ({"kind": "execute", "rawInput": {"command": ["rm", "a b"], "cwd": "/x"}}, "rm 'a b'\n# cwd: /x"),
        ({"kind": "execute", "rawInput": {"command": "rm", "args": ["a"]}}, '{"command": "rm", "args": ["a"]}'),
        ({"kind": "other", "rawInput": {"command": "drop", "table": "表"}}, '{"command": "drop", "table": "表"}'),
        (
            {"rawInput": {"file_path": "a"}, "content": [{"type": "diff", "path": "a", "newText": "x\n"}]},
            "--- a\n+++ a\n@@ -0,0 +1,1 @@\n+x",
        ),
        ({"content": [{"content": {"text": "Fetch it?"}}], "locations": [{"path": "/a"}]}, "Fetch it?\n/a"),
    ],
    ids=["whole command", "argv", "separate arguments", "not a shell", "new file", "words"],
)
def test_a_request_shows_what_would_really_happen(call, detail):
    options = [{"optionId": "ok", "kind": "allow_once", "name": "OK"}, {"kind": "reject_once"}, None]
    request = interpret_permission("7", {"toolCall": {"title": "Tool", **call}, "options": options})
    assert (request.id, request.title, request.detail) == ("7", "Tool", detail)
    assert request.options == (PermissionOption("ok", "allow_once", "OK"),)


def test_outcomes():
    assert permission_outcome(None, ["ignored"]) == {"outcome": {"outcome": "cancelled"}}
    assert permission_outcome("ok") == {"outcome": {"outcome": "selected", "optionId": "ok"}}
    assert permission_outcome("ok", ["a", "b"])["answers"] == {"0": "a", "1": "b"}


def sites(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from sites(value[key], (*path, key))


def spoilt(value):
    """Every copy of the value with one part replaced by something of another shape."""
    for path in sites(value):
        for junk in (None, 1, "\udc00", [], [[]], {}, {"a": None}):
            holder = parent = [json.loads(json.dumps(value))]
            *parents, last = (0, *path)
            for key in parents:
                parent = parent[key]
            parent[last] = junk
            yield holder[0]


def test_no_malformed_shape_raises_or_yields_unstorable_text():
    plan = {"sessionUpdate": "plan", "entries": [{"content": "a", "status": "in_progress"}]}
    for update in (chunk("a", _meta={"source": "x"}), plan, {"sessionUpdate": "tool_call", "toolCallId": "1"}):
        assert all(isinstance(interpret_update(variant), AgentEvent) for variant in spoilt(update))
    call = {
        "title": "t",
        "kind": "execute",
        "rawInput": {"command": ["a"], "questions": [{"question": "q", "options": [{"label": "l"}]}]},
        "content": [{"type": "diff", "path": "p", "oldText": "a", "newText": "b"}],
    }
    for meta in ({}, {"qwenInteractionKind": "user_question"}):
        for params in spoilt({"toolCall": {**call, "_meta": meta}, "options": [{"optionId": "a", "kind": "b"}]}):
            request = interpret_permission("1", params)
            assert "\udc00" not in request.title + request.detail


def patched(lines, diff):
    result, position = [], 0
    for line in diff.split("\n")[2:]:
        if line.startswith("@@"):
            start, length = map(int, line.split()[1][1:].split(","))
            result += lines[position : (position := start - bool(length))]
        else:
            if line[0] != "+":
                assert lines[position] == line[1:]
                position += 1
            if line[0] != "-":
                result.append(line[1:])
    return result + lines[position:]


@quick
@given(*[st.lists(st.sampled_from("abc"), max_size=12)] * 3, st.sampled_from([1, 100]))
def test_a_diff_turns_the_old_text_into_the_new(shared, old, new, scale):
    old, new = shared + old * scale + shared, shared + new * scale + shared
    assert patched(old, unified_diff("f", "\n".join(old), "\n".join(new))) == new


def test_distant_edits_get_a_hunk_each():
    old = "".join(f"{number}\n" for number in range(2000))
    diff = unified_diff("f", old, old.replace("\n5\n", "\nx\n").replace("\n1900\n", "\n"))
    assert [line for line in diff.split("\n")[2:] if line[0] in "+-"] == ["-5", "+x", "-1900"]


def test_a_small_edit_of_a_long_file_gives_a_short_diff():
    old = "".join(f"{number}\n" for number in range(1, 100_000))
    diff = unified_diff("f", old, old.replace("\n5000\n", "\nx\n"))
    assert diff.split("\n")[2:] == ["@@ -4998,5 +4998,5 @@", " 4998", " 4999", "-5000", "+x", " 5001", " 5002"]


@pytest.mark.parametrize(
    ("call_kind", "option_id", "kind", "name", "is_offered"),
    [
        ("edit", "proceed_always", "allow_always", "Allow All Edits", False),
        ("edit", "always", "allow_always", "Always allow", False),
        ("switch_mode", "proceed_always", "allow_always", "Yes, and auto-accept edits", False),
        ("switch_mode", "restore_previous", "allow_once", "Yes, restore previous mode (auto)", False),
        ("other", "bypassPermissions", "allow_always", "Yes", False),
        ("other", "auto", "allow_always", 'Yes, and use "auto" mode', False),
        ("execute", "always", "allow_always", "Allow and stop asking", False),
        ("execute", "always", "allow_always", "Yes, and don't ask again", False),
        ("execute", "always", "allow_always", "Yes, and don't ask again for make", True),
        ("execute", "proceed_always_project", "allow_always", "Always Allow in project: python3 *", True),
        ("switch_mode", "proceed_once", "allow_once", "Yes, and manually approve edits", True),
        ("switch_mode", "plan", "reject_once", "No, stay in plan mode", True),
    ],
)
def test_an_option_that_would_change_the_mode_is_not_offered(call_kind, option_id, kind, name, is_offered):
    params = {"toolCall": {"kind": call_kind}, "options": [{"optionId": option_id, "kind": kind, "name": name}]}
    assert [option.name for option in interpret_permission("r", params).options] == [name] * is_offered


@pytest.mark.parametrize(
    ("block", "event"),
    [
        (
            {"type": "resource", "resource": {"uri": "file:///a%20b", "text": "x"}},
            Resource("a b", "file:///a%20b", "", "x"),
        ),
        ({"type": "resource", "resource": {"blob": "AA", "mimeType": "a/b"}}, Resource(mime_type="a/b", base64="AA")),
        ({"type": "resource_link", "uri": "x:/y", "name": "Report"}, Resource("Report", "x:/y")),
        ({"type": "audio", "data": "AA", "mimeType": "audio/wav"}, Resource(mime_type="audio/wav", base64="AA")),
        ({"type": "resource"}, Working()),
    ],
)
def test_files_links_and_sounds_are_resources(block, event):
    assert interpret_update({"sessionUpdate": "agent_message_chunk", "content": block}) == event


@pytest.mark.parametrize(
    ("kind", "raw", "command", "folder", "paths"),
    [
        ("execute", {"command": "a && b", "directory": "/w", "description": "x"}, "a && b", "/w", ()),
        ("execute", {"command": ["echo", "a b"]}, "echo 'a b'", "", ()),
        ("execute", {"command": "make", "env": {"LD_PRELOAD": "x"}}, "", "", ()),
        ("execute", {"command": "make", "cwd": "/a", "workdir": "/b"}, "", "", ()),
        ("other", {"command": "make"}, "", "", ()),
        ("edit", {"file_path": "/other", "content": "x"}, "", "", ("/seen", "/other")),
        ("edit", {"patchText": "*** Update File: /hidden"}, "", "", ()),
        ("edit", {"edits": [{"path": "/hidden"}]}, "", "", ()),
        ("read", {"paths": ["/a", 7]}, "", "", ()),
        ("move", {"source": "/seen", "destination": "/b"}, "", "", ("/seen", "/b")),
        ("move", {"where": "/b"}, "", "", ()),
    ],
)
def test_a_command_or_paths_are_given_only_when_they_are_the_whole_request(kind, raw, command, folder, paths):
    request = interpret_permission("r", {"toolCall": {"kind": kind, "rawInput": raw, "locations": [{"path": "/seen"}]}})
    assert (request.kind, request.command, request.folder, request.paths) == (kind, command, folder, paths)
