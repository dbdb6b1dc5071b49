import sys
import time
from types import SimpleNamespace

import pytest

from adapters.web import access
from adapters.web.refusal import Refusal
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
