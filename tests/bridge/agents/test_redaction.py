import json

import pytest

from bridge.agents.redaction import Redactor


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("Error: Cannot find module '/srv/agent/cli.js'", "Error: Cannot find module '/srv/agent/cli.js'"),
        ("\x1b[31mfailed\x1b[0m", "failed"),
        ("bad key swordfish", "bad key …"),
        ("GET https://user:pw@files.example/a/b.png?Signature=abc failed", "GET https://files.example failed"),
        ("Authorization: Bearer abc", "Authorization: …"),
        ('{"api_key": "a b"}', '{"api_key": …}'),
        ("Incorrect: sk-abc", "Incorrect: …"),
        ("id 0123456789abcdef0123456789abcdef", "id …"),
    ],
)
def test_at_start_only_credentials_are_masked(line, shown):
    assert Redactor({"MODEL_API_KEY": "swordfish", "HOME": "/srv/agent"}).clean(line) == shown


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("ECONNRESET after 3 retries (429)", "ECONNRESET after 3 retries (429)"),
        ("got: fire Bob tomorrow", "got: …"),
        ("got: fire Bob tomor...", "got: …..."),
        ("sent: severance", "sent: …"),
        ("got: 开除他", "got: …"),
        ("got: " + json.dumps("开除\nfire")[1:-1], "got: …"),
        ("history: " + json.dumps('an "earlier" message'), "history: …"),
        ("cannot open /srv/project/plans.xlsx", "cannot open …"),
    ],
)
def test_in_a_conversation_what_was_said_is_masked_too(line, shown):
    redactor = Redactor({})
    redactor.note_prompt("fire Bob tomorrow 开除他")
    redactor.note_answer("sever")
    redactor.note_answer("ance")
    assert redactor.clean(line) == shown


def test_a_long_line_is_cut_without_exposing_half_a_secret():
    redactor = Redactor({"TOKEN": "swordfish"})
    assert len(redactor.clean("word " * 100_000)) <= 300
    assert "sword" not in redactor.clean("1" * 1994 + " swordfish")
