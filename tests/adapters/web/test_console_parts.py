import sys
import time
from types import SimpleNamespace

import pytest

from adapters.web import access
from adapters.web.refusal import Refusal
from adapters.web.rendering import page, transcript_blocks
from adapters.web.texts import texts
from bridge.channel.signing import Signer
from tests.support.bridge import run_command


def test_both_languages_have_the_same_texts():
    zh, en = ({(name, key) for name, section in texts(each).items() for key in section} for each in ("zh", "en"))
    assert zh == en


async def test_importing_the_console_loads_no_heavy_library():
    code = "import sys, adapters.web.console; print(sorted({'jinja2', 'markdown_it', 'PIL'} & set(sys.modules)))"
    assert (await run_command(sys.executable, "-c", code)).stdout.strip() == "[]"


def test_links_expire(monkeypatch):
    gate, now = access.Access(SimpleNamespace(signer=Signer(b"key"))), time.time()
    code, token = (path.rpartition("/")[2] for path in (gate.login_path(), gate.share_path(7)))
    gate.check_login(code)

    monkeypatch.setattr(time, "time", lambda: now + access.LOGIN_LIFETIME + 60)
    assert gate.shared_conversation(token) == 7
    with pytest.raises(Refusal):
        gate.check_login(code)

    monkeypatch.setattr(time, "time", lambda: now + access.SHARE_LIFETIME + 60)
    with pytest.raises(Refusal):
        gate.shared_conversation(token)


def test_an_agents_own_word_for_a_state_is_shown_and_styles_nothing():
    steps = [{"kind": "tool", "title": "ls", "status": status} for status in ("completed", "top gate")]
    turn = {"type": "turn", "id": "T1", "state": "queued", "messages": [], "steps": steps, "replies": [], "answer": ""}
    turn |= {"live": None, "sent_at": None, "ended_at": None}
    html = "".join(b["html"] for b in transcript_blocks("en", {"entries": [turn], "earlier": None, "writable": False}))
    assert '"badge completed">Done<' in html
    assert '"badge ">top gate<' in html


def test_the_status_page_names_work_that_waits_for_a_missing_channel():
    status = {"healthy": True, "problems": [], "version": "1", "pid": 1, "started_at": 0, "channels": {}, "agents": {}}
    status |= {"disk": {"used_bytes": 0, "free_bytes": 0}, "stranded": {"old": 3}}
    assert b"The channel old is not enabled" in page("en", "status.html", {"status": status, "root": ""})
