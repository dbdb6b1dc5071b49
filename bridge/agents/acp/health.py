"""What an agent's processes have reported, taken together. One person's trouble must not pass for everyone's."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Attempts:
    """Which process keys have succeeded at something, and which have failed at it since the last success."""

    _succeeded: set[str] = field(default_factory=set)
    _failed: set[str] = field(default_factory=set)

    def succeed(self, key: str) -> None:
        self._succeeded.add(key)
        self._failed.clear()

    def fail(self, key: str) -> None:
        self._failed.add(key)

    @property
    def fails_for_all(self) -> bool:
        """A single key's failure counts only if no other key is known to work."""
        return len(self._failed) > 1 or (bool(self._failed) and self._succeeded <= self._failed)


@dataclass(slots=True)
class Health:
    starts: Attempts = field(default_factory=Attempts)
    logins: Attempts = field(default_factory=Attempts)
    model_refused: bool = False
    logged_missing_mode: bool = False
    restarts: int = 0
    last_error: str = ""
