"""Turns what an agent prints beside the protocol into a bounded number of log events."""

import re
import time
from collections import deque

import structlog

from bridge.agents.redaction import Redactor

log = structlog.get_logger()

LINES_PER_MINUTE = 100
_KEPT_LINES = 30
_QUOTED_LINES = 3


class Diagnostics:
    def __init__(self, agent: str, redactor: Redactor) -> None:
        self._agent = agent
        self._redactor = redactor
        self._minute_ends = 0.0
        self._lines = 0
        self._recent: deque[str] = deque(maxlen=_KEPT_LINES)

    @property
    def last_lines(self) -> str:
        """Its last lines, masked, after the last one that names an error, since a stack trace often follows that."""
        lines = [text for text in map(self._redactor.clean, self._recent) if re.search(r"\w", text)]
        errors = [text for text in lines if re.search(r"(?i)(error|fatal|exception)\b[^:]{0,30}:", text)]
        return " | ".join(dict.fromkeys(errors[-1:] + lines[-_QUOTED_LINES:]))

    def stderr(self, line: str) -> None:
        self._log("agent.stderr", line)

    def noise(self, line: str) -> None:
        """Once there is a conversation, a stray line on stdout is too likely to be a piece of it."""
        self._log("agent.noise", f"({len(line)} characters)" if self._redactor.in_conversation else line)

    def flush(self) -> None:
        if self._lines > LINES_PER_MINUTE:
            log.warning("agent.stderr_dropped", agent=self._agent, lines=self._lines - LINES_PER_MINUTE)
        self._lines = 0

    def _log(self, event: str, line: str) -> None:
        if (now := time.monotonic()) >= self._minute_ends:
            self.flush()
            self._minute_ends = now + 60
        self._lines += 1
        if self._lines <= LINES_PER_MINUTE and re.search(r"\w", line := self._redactor.clean(line)):
            log.info(event, agent=self._agent, line=line)
        self._recent.append(line)
