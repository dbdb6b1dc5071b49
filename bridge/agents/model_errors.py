"""Tells from an agent's error what its model provider objected to. ACP has no codes for that, so the words decide."""

import re

from bridge.agents.events import Failure

# Only the operator can fix these, and until then every turn fails.
MODEL_REFUSALS = ("model_key", "model_quota")

_READ_CHARS = 2000
_STATUS = r"(?:^|error\W{0,3}|status\W{0,3}|code\W{0,3}|http\W{0,3})"
# The first match counts: providers report an unpaid account or a filter under 400, 403 and 429 alike.
_SIGNS: dict[Failure, str] = {
    "filtered": r"inappropriate content|data.?inspection|content.?(filter|policy|management|exists risk)|敏感内容",
    "too_long": r"context.?(length|window)|range of input length|(prompt|input) is too long|token count.{0,30}exceeds",
    "model_quota": rf"{_STATUS}402\b|insufficient.?(balance|quota|credit)|arrearage|in good standing|credit balance"
    r"|exceeded your current quota|quota (is |has been )?(exceeded|exhausted)|free.?tier.{0,30}exhausted|余额不足|欠费",
    "model_busy": rf"{_STATUS}(429|503|529)\b|rate.?limit|too many requests|overloaded|throttl",
    "model_key": rf"{_STATUS}40[13]\b|(invalid|incorrect).{{0,3}}api.?key|api.?key (is )?(not valid|invalid|expired)",
}


def model_failure(words: str) -> Failure | None:
    text = words[:_READ_CHARS].lower()
    return next((failure for failure, signs in _SIGNS.items() if re.search(signs, text)), None)
