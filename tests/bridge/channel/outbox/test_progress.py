"""An adapter's sign of progress: what it is offered, and that its failures never affect the turn."""

import pytest

from bridge.agents import events
from bridge.model import SendError, TurnState
from tests.support.core import SECRET, permission, until


class FakeProgress:
    """The method that is named by `broken` raises."""

    def __init__(self, rig, *, receipt=None, broken="", error=RuntimeError):
        self.offered, self.texts, self.closed_as = [], [], []
        self._receipt, self._broken, self._error = receipt, broken, error
        rig.channel.show_progress = self.show_progress

    def _enter(self, method):
        if method == self._broken:
            raise self._error(method)

    def show_progress(self, turn):
        self._enter("show_progress")
        self._turn = turn
        return self

    def changed(self):
        self._enter("changed")
        self.texts.append(self._turn.text())

    def settled(self, ask_id, outcome):
        self._enter("settled")

    async def take(self, reply):
        self._enter("take")
        self.offered.append(reply.text)
        return self._receipt

    async def close(self, state):
        self._enter("close")
        self.closed_as.append((state, len(self.offered)))


@pytest.mark.parametrize(("receipt", "sent"), [(None, ["done"]), ("card-1", []), ("", [])])
async def test_the_answer_is_offered_before_closing_and_is_sent_only_if_not_taken(rig, receipt, sent):
    progress = FakeProgress(rig, receipt=receipt)
    _, prompt = await rig.working_on("first")
    prompt.answer("done")
    assert await rig.unread() == sent
    assert (progress.offered, progress.closed_as) == (["done"], [(TurnState.ANSWERED, 1)])
    assert await rig.store.outbox.pending(lambda _: True) == []


async def test_the_reply_to_a_command_is_not_offered(rig):
    progress = FakeProgress(rig, receipt="card-1")
    await rig.working_on("first")
    assert (await rig.reply_to("/whoami"), progress.offered) == ("Your id: ann", [])


async def test_a_secret_split_between_chunks_is_never_shown(rig):
    progress = FakeProgress(rig)
    _, prompt = await rig.working_on("first")
    prompt.emit(events.Text(f"key {SECRET[:9]}"))
    prompt.answer(SECRET[9:])
    assert await rig.unread() == ["key ******"]
    assert [text.strip() for text in progress.texts] == ["key", "key ******"]


@pytest.mark.parametrize("broken", ["show_progress", "changed", "take", "close"])
async def test_a_progress_that_raises_costs_neither_the_answer_nor_the_bridges_health(rig, broken):
    FakeProgress(rig, broken=broken)
    await rig.say("first")
    await until(lambda: rig.agent.prompts or rig.channel.sent)
    for prompt in rig.agent.prompts:
        prompt.answer("done")
    texts = await rig.unread()
    failures, rig.failures[:] = list(rig.failures), []
    assert (texts, failures) == (["done"], [])


async def test_a_progress_that_raises_does_not_keep_a_decision_from_the_agent(rig):
    FakeProgress(rig, broken="settled")
    _, prompt = await rig.working_on("first")
    prompt.emit(permission())
    await rig.next_reply()
    await rig.reply_to("/approve")
    await until(lambda: rig.agent.decisions or rig.failures)
    rig.failures.clear()
    assert rig.agent.decisions == [("r1", "once")]


@pytest.mark.parametrize("broken", ["show_progress", "changed", "close"])
async def test_a_platform_that_refuses_progress_costs_neither_the_answer_nor_the_bridges_health(rig, broken):
    FakeProgress(rig, broken=broken, error=lambda text: SendError(text, permanent=False))
    _, prompt = await rig.working_on("first")
    prompt.answer("done")
    assert await rig.unread() == ["done"]
    assert rig.failures == []
