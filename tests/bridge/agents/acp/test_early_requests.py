"""OpenCode may ask about a command before it has announced the folder that the command runs in."""

from types import SimpleNamespace

import pytest

from bridge.agents.acp.output import SessionOutput
from bridge.agents.acp.turn import AcpTurn
from bridge.agents.events import PermissionRequest
from tests.support.core import until

CALL = {"toolCallId": "call_1", "kind": "execute", "rawInput": {"command": "make clean"}}
ANNOUNCEMENT = CALL | {"sessionUpdate": "tool_call_update", "rawInput": {"command": "make clean", "workdir": "sub"}}
CANCELLED = {"outcome": {"outcome": "cancelled"}}


@pytest.fixture
async def asked():
    answers, turn = [], AcpTurn()
    output = SessionOutput(
        SimpleNamespace(answer=lambda *answer: answers.append(answer)), "OpenCode", (), resumed=False
    )
    output.attach(turn)
    assert output.ask(7, {"toolCall": CALL, "options": [{"optionId": "once", "kind": "allow_once"}]})

    def requests():
        return [event for event in turn.events.take_all() if isinstance(event, PermissionRequest)]

    return output, requests, answers


async def test_the_request_waits_for_its_folder(asked):
    output, requests, _ = asked
    output.on_update(ANNOUNCEMENT)
    assert [(each.command, each.folder) for each in requests()] == [("make clean", "sub")]


async def test_with_no_folder_it_is_shown_but_offers_no_command_to_the_rules(asked):
    _, requests, _ = asked
    assert [(each.command, each.detail) for each in await until(requests)] == [("", "make clean")]


@pytest.mark.parametrize("end", [lambda output: output.withdraw(7), lambda output: output.requests.cancel_all()])
async def test_one_that_ends_while_it_waits_is_cancelled_once_and_never_shown(asked, end):
    output, requests, answers = asked
    end(output)
    output.on_update(ANNOUNCEMENT)
    assert (requests(), answers) == ([], [(7, CANCELLED)])
