"""Testing a permission for `doctor`, by a call about something that does not exist."""

from collections.abc import Awaitable, Callable
from typing import Literal

from bridge.kit.faults import ApiError, Fault
from bridge.texts.operating import phrase


async def permission_finding(
    probe: Awaitable[object], advice: Callable[[ApiError], str], *, denied_statuses: tuple[int, ...] = ()
) -> tuple[Literal["ok", "fail", "skipped"], str, str]:
    """The outcome, detail and fix. A plain refusal shows that the call got past the check of permissions."""
    try:
        await probe
    except ApiError as error:
        if error.transient:
            return "skipped", phrase("platform.unchecked", error=error), advice(error)
        if error.fault is not Fault.REFUSED or error.status in denied_statuses:
            return "fail", str(error), advice(error)
    return "ok", phrase("platform.granted"), ""
