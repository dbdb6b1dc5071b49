import asyncio
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_type_hints

import pytest
from markupsafe import escape

from adapters.console import access
from adapters.console.console import WebConsole
from adapters.console.guests import PathHider
from adapters.console.references import turn_named_by
from adapters.console.refusal import Refusal
from adapters.console.rendering import panel_blocks, transcript_blocks
from adapters.console.texts import duration, size, texts, word
from adapters.console.threads import RenderThread, in_thread
from bridge.agents.protocol import AgentStatus
from bridge.app.status import Status
from bridge.channel.registries import Channels
from bridge.channel.signing import Signer
from bridge.cluster.sharing import Sharing
from bridge.kit.nodes import Nodes
from bridge.model import Excerpt, Outcome, Problem
from bridge.store.records import Origin
from bridge.texts.phrases import translate
from tests.support.bridge import run_command


def html_of(**fields):
    turn = {"type": "turn", "id": "T1", "state": "queued", "outcome": "", "messages": [], "steps": [], "replies": []}
    turn |= {"answer": "", "live": None, "origin": "person", "queued_at": 0, "sent_at": None, "ended_at": None} | fields
    transcript = {"entries": [turn], "url": "", "earlier": None, "later": None, "writable": True, "is_current": True}
    return "".join(block["html"] for block in transcript_blocks("en", transcript))


def test_both_languages_have_the_same_texts():
    zh, en = ({(name, key) for name, section in texts(each).items() for key in section} for each in ("zh", "en"))
    assert zh == en


async def test_importing_the_console_loads_no_heavy_library():
    code = "import sys, adapters.console.console; print(sorted({'jinja2', 'markdown_it', 'PIL'} & set(sys.modules)))"
    assert (await run_command(sys.executable, "-c", code)).stdout.strip() == "[]"


async def test_links_expire(monkeypatch):
    links, now = access.ConsoleAccess(SimpleNamespace(signer=Signer(b"key"), nodes=Nodes()), print), time.time()
    code, token = (path.rpartition("/")[2] for path in (links.login_path(), links.share_path(7)))
    await links.check_login(code)

    monkeypatch.setattr(time, "time", lambda: now + access.LOGIN_LIFETIME + 60)
    assert links.shared_conversation(token) == 7
    with pytest.raises(Refusal):
        await links.check_login(code)

    monkeypatch.setattr(time, "time", lambda: now + access.SHARE_LIFETIME + 60)
    with pytest.raises(Refusal):
        links.shared_conversation(token)


def test_an_agents_own_word_for_a_state_is_shown_and_styles_nothing():
    steps = [{"kind": "tool", "title": "ls", "status": status} for status in ("completed", "top card")]
    html = html_of(steps=steps)
    assert '"badge completed">Done<' in html
    assert '"badge ">top card<' in html


def test_the_status_page_names_work_that_waits_for_a_missing_channel():
    status = {"healthy": True, "problems": [], "version": "1", "pid": 1, "started_at": 0, "channels": {}, "agents": {}}
    status |= {"disk": {"used_bytes": 0, "free_bytes": 0}, "stranded": {"old": 3}, "nodes": []}
    assert "The channel old is not enabled" in panel_blocks("en", "panels/status.html", {"status": status})[0]["html"]


def test_every_problem_that_the_bridge_reports_has_chinese_words(tmp_path, monkeypatch):
    def having(**facts):
        return SimpleNamespace(status=lambda: SimpleNamespace(**facts), name="频道")

    channels = Channels()
    channels.add(having(healthy=False))
    states = get_args(get_type_hints(AgentStatus)["state"])
    agents = {str(n): SimpleNamespace(bridge=having(state=state)) for n, state in enumerate(states)}
    database = SimpleNamespace(failure="甲", damage="乙", files_dir=tmp_path)
    core = SimpleNamespace(delivery=SimpleNamespace(pending=lambda _: [SimpleNamespace(created_at=0)]))
    status = Status(SimpleNamespace(database=database), channels, agents, core, Sharing(core))
    status.is_stopping, status.dead_task = True, "丙"
    problems = status.problems()
    database.failure = ""
    monkeypatch.setattr(status, "_free_bytes", 0)

    said = {translate("zh", problem).replace("task.failed", "") for problem in (*problems, *status.problems())}

    assert len(said) == 7 + len(states) - 2
    assert not re.search("[a-z]", "".join(said))


@pytest.mark.parametrize(
    ("text", "in_words", "in_action"),
    [
        ("see /srv/my app/src/a.py.", "see …/a.py.", "see …/a.py."),
        ("路径是/srv/my app/a.py，好", "路径是…/a.py，好", "路径是…/a.py，好"),
        ("[a](file:///srv/my app/b/a.py)", "[a](file://…/a.py)", "[a](file://…/a.py)"),
        ("`/far/.dingbridge/c1/a.png`", "`…/a.png`", "`…/a.png`"),
        ("cat /etc/ssl/x >/tmp/y", "cat /etc/ssl/x >/tmp/y", "cat …/x >…/y"),
        ("https://example.com/a/b src/a/b /new", "https://example.com/a/b src/a/b /new", None),
    ],
)
def test_a_guest_gets_the_last_part_of_a_path(text, in_words, in_action):
    hider = PathHider([Path("/srv/my app"), Path("/")])
    assert (hider.in_words(text), hider.in_action(text)) == (in_words, in_action or text)


@pytest.mark.parametrize(
    ("search", "turn"), [("T9", 9), ("(ref. t9)", 9), ("（编号 T9）", 9), ('"T9"', None), ("T9 GPU", None)]
)
def test_a_reference_is_recognised_as_people_copy_it(search, turn):
    assert turn_named_by(search) == turn


def test_sizes_and_lengths_of_time_read_well():
    assert [size(n) for n in (0, 999, 1500, 100_000_000)] == ["0 B", "999 B", "1.5 kB", "100 MB"]
    assert [duration("en", n) for n in (2, 61, 3700, 90_000)] == ["2.0 s", "1 min 1 s", "1 h 1 min", "1 d 1 h"]


@pytest.mark.parametrize("run", [RenderThread().run, in_thread], ids=["rendering", "files"])
async def test_work_that_raises_stop_iteration_fails_and_does_not_hang(run):
    with pytest.raises(RuntimeError):
        await asyncio.wait_for(run(next, iter(())), 5)


def test_a_turn_says_why_it_ended():
    for outcome in filter(None, Outcome):
        assert escape(texts("en")["outcome"][outcome]) in html_of(state=outcome.state, outcome=outcome, ended_at=1)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_every_problem_origin_excerpt_and_fate_of_a_picture_has_words(language):
    assert all(word(language, code) != code for code in (*Problem, "sent", "fitted", "sliced", "on_sheet", "address"))
    assert set(texts(language)["origin"]) == set(get_args(Origin)) - {"person"}
    assert set(get_args(get_type_hints(Excerpt)["kind"])) <= set(texts(language)["chat"])


def test_a_turn_that_the_agent_began_shows_its_origin_its_narration_and_how_far_it_got():
    steps = [{"kind": "narration", "detail": "looking <around>"}]
    html = html_of(origin="agent", steps=steps, answer="half", state="cancelled", outcome="stopped", ended_at=1)
    assert all(words in html for words in ("Begun by the agent", "looking &lt;around&gt;", "half", "this much"))


def test_a_turn_that_waits_for_the_agent_reads_as_waiting_and_has_no_queue_to_jump():
    html = html_of()
    assert ">Queued<" in html
    assert re.findall(r">([^<]+)</button>", html) == ["Cancel"]


def test_the_console_lists_and_removes_the_uploads_of_conversations(tmp_path):
    console = WebConsole(SimpleNamespace(state_dir=tmp_path, nodes=Nodes()))
    assert console.conversations_on_disk() == []
    for name in ("c7", "c12", "cache"):
        (tmp_path / "uploads" / name).mkdir(parents=True)
        (tmp_path / "uploads" / name / "file").touch()
    assert sorted(console.conversations_on_disk()) == [7, 12]

    for conversation_id in (7, 8):
        console.remove_files(conversation_id)

    assert console.conversations_on_disk() == [12]
