from itertools import accumulate, count, takewhile

from bridge.agents.events import AgentError
from bridge.channel.outbox.delivery import pause_after
from tests.support.core import GROUP, until


def attempts_within(seconds):
    return len(list(takewhile(lambda waited: waited < seconds, accumulate(map(pause_after, count(1))))))


def test_a_reply_that_keeps_failing_is_tried_soon_and_then_seldom():
    assert attempts_within(10) >= 4
    assert attempts_within(30 * 86400) < 250


async def place_of_a_colleagues_answer(rig):
    """Lets a held channel go on, once an answer for someone else has joined the replies that wait."""
    _, prompt = await rig.working_on("a question", by="bob", chat=GROUP)
    prompt.answer("for bob")
    await rig.core.lanes.until_idle()
    rig.channel.sending.release()
    return (await rig.unread()).index("for bob")


async def test_nobody_waits_behind_another_persons_pile_of_notices(rig):
    rig.channel.sending.hold()
    asked = [rig.envelope("/whoami", chat=GROUP) for _ in range(10)]
    for envelope in asked:
        await rig.channel.receive(envelope)
    assert await place_of_a_colleagues_answer(rig) <= 2
    theirs = [reply.message_id for reply in rig.channel.sent if reply.recipient.id == "ann"]
    assert theirs == [envelope.message_id for envelope in asked]


async def test_nobody_waits_behind_another_persons_pile_of_failure_notices(rig):
    rig.channel.sending.hold()
    for _ in range(10):
        intake, prompt = await rig.working_on("again", chat=GROUP)
        prompt.emit(AgentError("filtered", ""))
        await until(lambda intake=intake: rig.phase(intake) is None)
    assert await place_of_a_colleagues_answer(rig) <= 2
