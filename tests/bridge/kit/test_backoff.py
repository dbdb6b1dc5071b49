from bridge.kit.backoff import Backoff


def test_pauses_grow_to_the_longest_and_stay_there():
    assert [Backoff(0.5, 3).after(failures) for failures in (1, 2, 3, 4, 10**9)] == [0.5, 1, 2, 3, 3]


def test_jitter_only_shortens_a_pause():
    pauses = {Backoff(2, 60, jitter=0.25).after(2) for _ in range(50)}
    assert len(pauses) > 1 and min(pauses) >= 3 and max(pauses) <= 4
