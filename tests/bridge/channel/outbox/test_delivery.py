from itertools import accumulate, count, takewhile

from bridge.channel.outbox.delivery import pause_after


def attempts_within(seconds):
    return len(list(takewhile(lambda waited: waited < seconds, accumulate(map(pause_after, count(1))))))


def test_a_reply_that_keeps_failing_is_tried_soon_and_then_seldom():
    assert attempts_within(10) >= 4
    assert attempts_within(30 * 86400) < 250
