"""All that happens to a turn before its prompt may leave: the workspace, the session, the prompt and the uploads."""

from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from bridge.agents.protocol import PreparedPrompt, SessionAddress, SessionChanged
from bridge.channel.prompts.assembly import BuiltPrompt, GatheredMessages, PromptBuilder
from bridge.channel.prompts.pictures import resuming_makes_room, room_left
from bridge.channel.registries import Channel, RunningAgent
from bridge.channel.sessions import OpenSession, SessionOpener
from bridge.channel.settings import CoreSettings
from bridge.channel.turns.capacity import TurnSlot
from bridge.channel.turns.control import Stopped
from bridge.channel.turns.recorder import TurnRecorder
from bridge.channel.turns.waits import Waits
from bridge.channel.workspaces import WorkspaceNews, file_list, workspace_of
from bridge.model import Outcome
from bridge.store.records import Turn
from bridge.workspaces.errors import WorkspaceError
from bridge.workspaces.workspace import Workspace


class NothingUsable(Exception):
    """No part of the turn can be given to the agent."""

    def __init__(self, built: BuiltPrompt) -> None:
        self.built = built


@dataclass(frozen=True, slots=True)
class Prepared:
    """`is_behind`: the workspace has changes of its own, and the project has moved on."""

    session: OpenSession
    built: BuiltPrompt
    prompt: PreparedPrompt
    is_behind: bool


@dataclass(frozen=True, slots=True)
class TurnToPrepare:
    """The turn that is being prepared, and what it holds meanwhile. `held` is unwound when the turn's work is over."""

    turn: Turn
    agent: RunningAgent
    channel: Channel
    settings: CoreSettings
    slot: TurnSlot
    waits: Waits
    plans: bool
    held: AsyncExitStack
    on_session: Callable[[SessionAddress], None]


class Preparer:
    def __init__(
        self, sessions: SessionOpener, prompts: PromptBuilder, news: WorkspaceNews, recorder: TurnRecorder
    ) -> None:
        self.sessions = sessions
        self._prompts = prompts
        self._news = news
        self._recorder = recorder

    async def warm_up(self, turn: Turn, agent: RunningAgent) -> None:
        """Makes the workspace and starts its process, for a turn that still waits for more words."""
        if workspace := workspace_of(turn.conversation, agent, turn.asked_by.envelope):
            with suppress(WorkspaceError):  # The turn itself will meet it again, and tell its sender.
                await self._make_ready(workspace, turn, agent)
                agent.bridge.warm(workspace.key)

    async def prepare(self, work: TurnToPrepare) -> Prepared:
        """Raises `NothingUsable`, `Stopped`, `WorkspaceError` or `AgentError`."""
        workspace = workspace_of(work.turn.conversation, work.agent, work.turn.asked_by.envelope)
        is_behind = await self._enter(workspace, work) if workspace else False
        try:
            return Prepared(*await self._prepare_in(workspace, work, accept_change=False), is_behind)
        except SessionChanged:
            return Prepared(*await self._prepare_in(workspace, work, accept_change=True), is_behind)

    def committed(self, turn: Turn, session: OpenSession, built: BuiltPrompt) -> None:
        self._prompts.committed(turn)
        if session.workspace and built.prompt and not built.prompt.is_command:
            self._news.mark_told(session.workspace.key)

    async def _make_ready(self, workspace: Workspace, turn: Turn, agent: RunningAgent) -> None:
        if await workspace.prepare(partial(self._recorder.tell, turn, "workspace.setting_up")):
            await agent.bridge.stop_process(workspace.key)

    async def _enter(self, workspace: Workspace, work: TurnToPrepare) -> bool:
        with work.waits.timing("workspace"):
            await self._make_ready(workspace, work.turn, work.agent)
            start = await work.held.enter_async_context(workspace.turn())
        if start.followed:
            files = file_list(start.followed, work.settings)
            await self._news.add(workspace.key, work.settings.say("prompt.synced", files=files))
        return start.behind

    async def _prepare_in(
        self, workspace: Workspace | None, work: TurnToPrepare, *, accept_change: bool
    ) -> tuple[OpenSession, BuiltPrompt, PreparedPrompt]:
        turn, agent, slot, waits = work.turn, work.agent, work.slot, work.waits
        with waits.timing("session"):
            async with slot.lent_on_wait(waits.tell_once) as on_wait:
                session = await self.sessions.open(turn, agent, workspace, on_wait, plans=work.plans)
        work.on_session(session.live.address)
        if work.plans and not session.live.plans:
            raise Stopped(Outcome.CANNOT_PLAN)
        with waits.timing("attachments"):
            # Downloading and fitting can be slow, and must not keep other people from the agent.
            is_slow = turn.attachments or any(message.envelope.quote for message in turn.messages)
            async with slot.lent() if is_slow else nullcontext():
                await self._prompts.until_downloaded(turn)
                async with self._recorder.marked_as_preparing(turn):
                    sees = session.live.accepts_images and agent.settings.images
                    material = await self._prompts.gather(turn, model_sees=sees)
                    session = await self._with_room(session, material, work)
                    news = await self._news.untold(workspace.key) if workspace else []
                    built = await self._prompts.build(material, session, agent.settings, work.channel, news)
        if not built.prompt:
            raise NothingUsable(built)
        with waits.timing("back end"):
            async with slot.lent_on_wait(waits.tell_once) as on_wait:
                preparing = agent.bridge.prepare(session.live, built.prompt, on_wait, accept_change=accept_change)
                return session, built, await work.held.enter_async_context(preparing)

    async def _with_room(self, session: OpenSession, material: GatheredMessages, work: TurnToPrepare) -> OpenSession:
        """The same session, unless its old pictures leave too little room for the new ones."""
        if not session.record.picture_blocks:
            return session
        wanted = await material.room_wanted(work.settings.limits)
        if room_left(session.record, work.settings.limits).holds(wanted):
            return session
        may_resume = resuming_makes_room(session.record, wanted, work.settings.limits)
        async with work.slot.lent_on_wait(work.waits.tell_once) as on_wait:
            session = await self.sessions.without_pictures(session, work.agent, on_wait, may_resume=may_resume)
        work.on_session(session.live.address)
        return session
