"""Which session of the agent a turn runs in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import structlog

from bridge.agents.events import AgentError
from bridge.agents.protocol import Model, OnWait, Session, SessionAddress, SessionSpec, ToolServer
from bridge.channel.registries import RunningAgent
from bridge.media.workspace import AgentFolder, PlainFolder
from bridge.settings import AcpSettings
from bridge.store.records import SessionRecord, Turn
from bridge.store.sessions import Sessions
from bridge.workspaces.workspace import Workspace

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class OpenSession:
    """A live session with its row, which has no id while it is new. `needs_recap`: it follows on from another."""

    spec: SessionSpec
    live: Session
    record: SessionRecord
    workspace: Workspace | None
    needs_recap: bool

    @property
    def folder(self) -> AgentFolder | None:
        return folder_of(self.record, self.workspace)

    @property
    def has_lost_pictures(self) -> bool:
        return self.live.resumed or self.needs_recap

    @property
    def has_tools(self) -> bool:
        return self.live.has_tools


class SessionOpener:
    """`tool_server` gives the server of our tools for a conversation."""

    def __init__(self, sessions: Sessions, tool_server: Callable[[int], Awaitable[ToolServer]]) -> None:
        self._sessions = sessions
        self._tool_server = tool_server

    async def open(
        self, turn: Turn, agent: RunningAgent, workspace: Workspace | None, on_wait: OnWait, *, plans: bool
    ) -> OpenSession:
        """The conversation's latest session with this agent, or a new one if there is none or it is lost."""
        latest = await self._sessions.latest(turn.conversation.id)
        spec = replace(_spec_in(workspace), model=turn.conversation.models.get(agent.name), plans=plans)
        if isinstance(agent.settings, AcpSettings):  # A daemon takes no tool server for a session.
            spec = replace(spec, tool_servers=(await self._tool_server(turn.conversation.id),))
        known = latest.get(agent.name)
        known = known if known and known.process_key == spec.process_key else None
        return await _open(spec, known, agent, workspace, on_wait, follows_another=bool(latest))

    async def without_pictures(
        self, full: OpenSession, agent: RunningAgent, on_wait: OnWait, *, may_resume: bool
    ) -> OpenSession:
        """Sheds a session's pictures: by resuming it where that drops them, or else by a new one with a recap."""
        await agent.bridge.release(full.live.address)
        if may_resume and full.live.resume_drops_pictures:
            session = await _open(full.spec, full.record, agent, full.workspace, on_wait, follows_another=True)
            if session.record.picture_blocks == session.record.zoom_blocks:
                log.info("session.shed_pictures", by="resuming")
                return session
            await agent.bridge.release(session.live.address)
        log.info("session.shed_pictures", by="replacing")
        return await _open(full.spec, None, agent, full.workspace, on_wait, follows_another=True)

    async def models(self, agent: RunningAgent, workspace: Workspace | None) -> tuple[Model, ...]:
        """An agent lists its models only in a session, so one is opened if it has had none yet."""
        if agent.models is None:
            with agent.in_use():
                if workspace:
                    await workspace.prepare()
                session = await _open(_spec_in(workspace), None, agent, workspace, None, follows_another=False)
                await agent.bridge.release(session.live.address)
        return agent.models or ()

    async def of_running(self, turn: Turn, agent: RunningAgent) -> SessionRecord:
        """The session in which a turn is running already."""
        known = await self._sessions.get(turn.session_id)
        if not known or known.agent != agent.name:
            raise AgentError("lost", "the channel has another agent now")
        return known


def _spec_in(workspace: Workspace | None) -> SessionSpec:
    return SessionSpec(workspace.key, folder=workspace.folder) if workspace else SessionSpec()


async def _open(
    spec: SessionSpec,
    known: SessionRecord | None,
    agent: RunningAgent,
    workspace: Workspace | None,
    on_wait: OnWait | None,
    *,
    follows_another: bool,
) -> OpenSession:
    live = await agent.bridge.open_session(replace(spec, resume=known.agents_id if known else None), on_wait)
    agent.note_models(live.models, default=None if spec.model else live.model)
    if not known or live.address.id != known.agents_id:
        known = SessionRecord(None, agent.name, spec.process_key, live.address.id, live.workspace)
    elif live.resumed and live.resume_drops_pictures:
        known = known._replace(picture_bytes=known.zoom_bytes, picture_blocks=known.zoom_blocks)
    # A session that has had only the agent's own commands has had neither its briefing nor its recap.
    needs_recap = follows_another and not known.is_briefed
    return OpenSession(spec, live, known._replace(folder=live.workspace), workspace, needs_recap)


def address_of(session: SessionRecord) -> SessionAddress:
    return SessionAddress(session.process_key, session.agents_id)


def folder_of(session: SessionRecord, workspace: Workspace | None) -> AgentFolder | None:
    """Where files are exchanged with the agent. None if the bridge cannot reach its folder."""
    return workspace or (PlainFolder(session.folder) if session.folder else None)
