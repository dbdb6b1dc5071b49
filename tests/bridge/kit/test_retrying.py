import pytest
from tenacity import retry_if_exception_type, stop_after_attempt

from bridge.kit.retrying import retried


@pytest.mark.parametrize(
    ("failures", "outcome", "attempts"),
    [([], "done", 1), ([OSError] * 2, "done", 3), ([OSError] * 3, OSError, 3), ([KeyError], KeyError, 1)],
)
async def test_the_policy_counts_and_judges_the_first_attempt_too(failures, outcome, attempts):
    made = 0

    async def work():
        nonlocal made
        made += 1
        if made <= len(failures):
            raise failures[made - 1]
        return "done"

    try:
        result = await retried(work, retry=retry_if_exception_type(OSError), stop=stop_after_attempt(3))
    except Exception as error:
        result = type(error)
    assert (result, made) == (outcome, attempts)
