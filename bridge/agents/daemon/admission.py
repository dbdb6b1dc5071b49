"""Names a prompt that the daemon admitted, and finds one whose receipt never reached us.

The daemon takes no id of ours with a prompt. But we set the approval mode before each one, and that leaves an event
with our client id. So the last prompt that we sent is that client's first new one after the last such event.
"""

import asyncio
import json
from contextlib import aclosing, suppress
from typing import NamedTuple, Self

from bridge.agents.events import AgentError
from bridge.agents.json_values import object_at
from bridge.agents.permissions import PLANNING_MODE
from daemon_client import Cursor, DaemonSession, SessionNotFound

# How long a prompt that is still on its way is given to show up.
_LATE_PROMPT_WAIT = 1.5


class AdmittedPrompt(NamedTuple):
    """`cursor` is before the turn's first event. `size` is its picture bytes, and None if unknown."""

    prompt_id: str
    cursor: Cursor
    size: int | None
    plans: bool = False

    @property
    def handle(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_handle(cls, handle: str) -> Self:
        with suppress(ValueError):
            match json.loads(handle):
                case [str(prompt_id), [int(last_event_id), str(epoch)], int() | None as size, *rest]:
                    return cls(prompt_id, Cursor(last_event_id, epoch), size, plans=rest == [True])
        raise AgentError("lost", "the turn was not sent to a daemon")


async def find_admission(session: DaemonSession, mode: str, sender: str) -> AdmittedPrompt | None:
    """None if the last prompt never arrived, or if the daemon's events cannot tell.

    `sender` is the client id that the prompt went with. It is empty after a restart, and then a client that last set
    another mode than ours is known to be someone else.
    """
    found: AdmittedPrompt | None = None
    client_id, replayed = "", False
    earlier: set[str] = set()
    with suppress(TimeoutError, SessionNotFound):
        async with asyncio.timeout(None) as deadline, aclosing(session.events()) as events:
            async for event in events:
                if event.type == "approval_mode_changed" and event.originator_client_id:
                    if sender in ("", event.originator_client_id):
                        is_ours = sender or event.data.get("next") == mode
                        found, client_id = None, event.originator_client_id if is_ours else ""
                elif event.type == "replay_complete" and not replayed:
                    replayed = True
                    deadline.reschedule(asyncio.get_running_loop().time() + _LATE_PROMPT_WAIT)
                elif event.id and event.prompt_id and event.prompt_id not in earlier:
                    earlier.add(event.prompt_id)
                    if client_id and event.originator_client_id == client_id and not found:
                        found = AdmittedPrompt(
                            event.prompt_id, Cursor(event.id - 1, event.epoch), None, mode == PLANNING_MODE
                        )
                update = object_at(event.data, "update")
                if found and event.prompt_id == found.prompt_id and update.get("sessionUpdate") == "user_message_chunk":
                    found = found._replace(size=(found.size or 0) + object_at(update, "content").get("size", 0))
                if found and replayed:
                    return found
    return None
