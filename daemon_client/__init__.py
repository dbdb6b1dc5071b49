"""A typed async client for Qwen Code's daemon, `qwen serve`.

    async with DaemonClient("http://127.0.0.1:4170", token) as daemon:
        session = await daemon.create_session(approval_mode="default")
        picture = await session.upload(Path("chart.png"), "image.png", "image/png")
        receipt = await session.prompt("What does this show?", [picture])
        async with aclosing(session.events(receipt.cursor)) as events:
            async for event in events:
                if event.ends_turn and event.prompt_id == receipt.prompt_id:
                    break
        print((await session.turn(receipt.prompt_id)).result_text)

No request is repeated on the caller's behalf. Each failure is a `DaemonError` that says whether another try may help.
"""

from daemon_client.client import DaemonClient
from daemon_client.errors import (
    Busy,
    DaemonError,
    InvalidClientId,
    MalformedReply,
    NotFound,
    Refused,
    SessionExists,
    SessionLimitReached,
    SessionNotFound,
    Unauthorized,
    Unreachable,
)
from daemon_client.models import (
    Attachment,
    Capabilities,
    Cursor,
    Event,
    Interaction,
    Receipt,
    SessionStatus,
    TurnStatus,
)
from daemon_client.session import DaemonSession

__all__ = [
    "Attachment",
    "Busy",
    "Capabilities",
    "Cursor",
    "DaemonClient",
    "DaemonError",
    "DaemonSession",
    "Event",
    "Interaction",
    "InvalidClientId",
    "MalformedReply",
    "NotFound",
    "Receipt",
    "Refused",
    "SessionExists",
    "SessionLimitReached",
    "SessionNotFound",
    "SessionStatus",
    "TurnStatus",
    "Unauthorized",
    "Unreachable",
]
