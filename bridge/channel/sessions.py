"""Which session of the agent a turn runs in."""

from dataclasses import dataclass

from bridge.agents.events import AgentError
from bridge.agents.protocol import OnWait, Session, SessionAddress, SessionSpec
from bridge.channel.registries import RunningAgent
from bridge.store.records import SessionRecord, Turn
from bridge.store.sessions import Sessions


@dataclass(frozen=True, slots=True)
class OpenSession:
    """A live session with its row, which has no id while it is new. `replaces` is the one that it follows, if any."""

    live: Session
    record: SessionRecord
    replaces: SessionRecord | None = None

    @property
    def has_lost_pictures(self) -> bool:
        return self.live.resumed or self.replaces is not None


class SessionOpener:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def open(self, turn: Turn, agent: RunningAgent, on_wait: OnWait) -> OpenSession:
        """The conversation's latest session with this agent, or a new one if there is none or it is lost."""
        latest = await self._sessions.latest(turn.conversation.id)
        known = latest.get(agent.name)
        live = await agent.bridge.open_session(SessionSpec(resume=known.agents_id if known else None), on_wait)
        if known and live.address.id == known.agents_id:
            return OpenSession(live, known._replace(folder=live.workspace))
        new = SessionRecord(None, agent.name, live.address.process_key, live.address.id, live.workspace)
        return OpenSession(live, new, replaces=known or next(iter(latest.values()), None))

    async def of_running(self, turn: Turn, agent: RunningAgent) -> SessionRecord:
        """The session in which an earlier process sent this turn."""
        known = (await self._sessions.latest(turn.conversation.id)).get(agent.name)
        if not known or known.id != turn.session_id:
            raise AgentError("lost", "the channel has another agent now")
        return known


def address_of(session: SessionRecord) -> SessionAddress:
    return SessionAddress(session.process_key, session.agents_id)
