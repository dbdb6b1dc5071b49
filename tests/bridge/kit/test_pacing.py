from bridge.kit.pacing import MARGIN, Pacer


def test_a_burst_passes_at_once_and_the_rest_wait_their_turn():
    pacer = Pacer(1)
    assert [pacer.reserve("a", 3, 0) for _ in range(7)] == [0, 0, 0, MARGIN, MARGIN, MARGIN, 2 * MARGIN]
    assert pacer.reserve("b", 3, 0) == 0
    assert pacer.reserve("c", 3, 10) == 0
    assert len(pacer) == 1
