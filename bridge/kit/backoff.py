"""How long to pause before trying again."""

import random
from dataclasses import dataclass

from tenacity import RetryCallState

_MOST_STEPS = 100


@dataclass(frozen=True, slots=True)
class Backoff:
    """Pauses that grow from `first` to `longest` seconds. `jitter` is the share of each that is left to chance."""

    first: float
    longest: float
    factor: float = 2
    jitter: float = 0

    def after(self, failures: int) -> float:
        """The pause that follows that many failures in a row, counted from 1."""
        pause = min(self.first * self.factor ** min(failures - 1, _MOST_STEPS), self.longest)
        return pause * (1 - self.jitter * random.random())

    def __call__(self, state: RetryCallState) -> float:
        """Lets it serve as tenacity's `wait`."""
        return self.after(state.attempt_number)
