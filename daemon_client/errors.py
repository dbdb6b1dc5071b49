"""What can go wrong. The text of an error holds no URL, token or prompt, so it is safe to log."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx


class DaemonError(Exception):
    """`transient`: another try may work. `maybe_applied`: the daemon may have acted on the request all the same."""

    transient = False
    maybe_applied = False
    retry_after: float | None = None


class Unreachable(DaemonError):
    """The connection could not be made, or broke."""

    transient = True

    def __init__(self, cause: Exception) -> None:
        never_sent = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
        # Only these quote nothing of the request, and they tell a bad certificate from a closed port.
        reason = f" ({cause})" if isinstance(cause, httpx.ConnectError) else ""
        super().__init__(f"the daemon cannot be reached: {type(cause).__name__}{reason}")
        self.maybe_applied = not never_sent


class MalformedReply(DaemonError):
    """The answer is not what a daemon sends."""

    maybe_applied = True


class Refused(DaemonError):
    """An error status. `code` is the daemon's name for it; `message`, its sentence, may quote the request."""

    def __init__(self, status: int, code: str = "", message: str = "", retry_after: float | None = None) -> None:
        super().__init__(f"the daemon answered {status} {code}".rstrip())
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.transient = status >= 500 or status == 429 or retry_after is not None
        # A gateway's 503 has no code, and can follow a request that got through.
        self.maybe_applied = status >= 500 and not (status == 503 and code)


class Unauthorized(Refused):
    """The token is missing or wrong."""


class NotFound(Refused):
    """No such prompt, permission request, attachment or path."""


class SessionNotFound(NotFound):
    """The session is not live. From a resume, it means that the daemon has no record of it."""


class SessionExists(Refused):
    """The chosen session id is taken, perhaps by an earlier try of the same request."""


class InvalidClientId(Refused):
    """The session was loaded again since this client id was issued. A resume gives a new one."""


class Busy(Refused):
    """There is no room now. See `retry_after`."""


class SessionLimitReached(Busy):
    """As many sessions are live as the daemon allows."""


_BY_CODE: dict[str, type[Refused]] = {
    "session_not_found": SessionNotFound,
    "session_id_conflict": SessionExists,
    "invalid_client_id": InvalidClientId,
    "session_limit_exceeded": SessionLimitReached,
}
_BY_STATUS: dict[int, type[Refused]] = {401: Unauthorized, 404: NotFound, 429: Busy, 503: Busy}


def refusal(response: httpx.Response) -> Refused:
    code = message = ""
    with suppress(ValueError, AttributeError):
        body = response.json()
        code, message = body.get("code"), str(body.get("error", ""))
    # A gateway's own code, such as 503 or "ServiceUnavailable", must not pass for the daemon's word.
    if not (isinstance(code, str) and re.fullmatch("[a-z][a-z0-9_]*", code)):
        code = ""
    kind = _BY_CODE.get(code) or _BY_STATUS.get(response.status_code, Refused)
    return kind(response.status_code, code, message, _seconds(response.headers.get("Retry-After", "")))


def _seconds(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
