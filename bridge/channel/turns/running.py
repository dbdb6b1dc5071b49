"""One turn, from leaving its queue to its ending: prepare the prompt, commit, send, and follow the agent."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial

import structlog

from bridge.agents.events import AgentError, AgentEvent
from bridge.agents.protocol import SessionAddress
from bridge.channel.approvals.pending import Approvals
from bridge.channel.approvals.rules import Rules
from bridge.channel.approvals.turn_requests import TurnRequests
from bridge.channel.outbox.progress import ProgressDisplays
from bridge.channel.prompts.pictures import room_left, with_zoomed
from bridge.channel.registries import Channel, RunningAgent
from bridge.channel.sessions import address_of, folder_of
from bridge.channel.settings import CoreSettings
from bridge.channel.turns.capacity import TurnSlot
from bridge.channel.turns.control import Phase, TurnControl
from bridge.channel.turns.failures import explain_failure
from bridge.channel.turns.following import TurnFollower
from bridge.channel.turns.output import TurnOutput
from bridge.channel.turns.preparation import Prepared, Preparer, TurnToPrepare
from bridge.channel.turns.progress_lines import send_progress_lines
from bridge.channel.turns.recorder import TurnRecorder
from bridge.channel.turns.waits import Waits
from bridge.channel.workspaces import workspace_of
from bridge.media.blocks import Room
from bridge.model import Ask, Envelope, Outcome, TurnState
from bridge.records import AttachmentRecord, Step
from bridge.store.records import SessionRecord, Turn
from bridge.store.requests import Requests
from bridge.store.turns import Ending
from bridge.store.usage import Spent
from bridge.tasks import Tasks

log = structlog.get_logger()

Events = AsyncGenerator[AgentEvent, None]

# About what Qwen Code's read_file makes of a photo.
_BYTES_OF_A_READ_PICTURE = 400_000
_MAY_BE_A_PICTURES_FAULT = (Outcome.CRASHED, Outcome.REJECTED, Outcome.TIMEOUT, Outcome.FILTERED)


class RunningTurn:
    """Holds the parts of a turn under way. Others read it as a `LiveTurn`, and end it through `control`.

    `unprompted` is the output of a turn that the agent began by itself. `pictures` are the prompt's, by number.
    """

    def __init__(
        self,
        turn: Turn,
        channel: Channel,
        agent: RunningAgent,
        settings: CoreSettings,
        unprompted: Events | None,
        *,
        preparer: Preparer,
        approvals: Approvals,
        remembered: Requests,
        recorder: TurnRecorder,
        displays: ProgressDisplays,
    ) -> None:
        self.turn = turn
        self.channel = channel
        self.agent = agent
        self.settings = settings
        self.control = TurnControl(lambda: agent.settings.turn_timeout)
        self.output = TurnOutput(turn, settings, recorder)
        self.pictures: dict[int, AttachmentRecord] = {}
        self.started_at = time.monotonic()
        self.is_over = asyncio.Event()
        self._unprompted = unprompted
        self._preparer = preparer
        self._recorder = recorder
        self._displays = displays
        self._tasks = Tasks()
        self._slot = TurnSlot(agent.slots, turn.sender_id)
        self._plans = turn.conversation.is_planning or channel.settings.is_read_only(
            self.envelope.chat, self.envelope.sender
        )
        self._spent = Spent(agent.name)
        rules = Rules(remembered, turn, agent, channel.settings, plans=self._plans)
        asking = partial(_asking, self._slot, self.control)
        self._requests = TurnRequests(
            approvals, rules, turn, agent.name, settings, asking, partial(displays.settled, turn.id)
        )
        on_change = partial(displays.changed, turn.id)
        self._follower = TurnFollower(
            turn, agent.bridge, self.control, self.output, self._requests, recorder, self._spent, self._tasks, on_change
        )
        self._steps: list[Step] = []
        self._waits = Waits(self._steps, partial(recorder.tell_of_waiting, turn), self._tasks)
        self._session: SessionRecord | None = None
        self._pictures_shown: Sequence[int] = ()
        self._address: SessionAddress | None = None
        self._needs_cancel = False
        self._session_as_joined: SessionRecord | None = None
        self._successor: Turn | None = None

    # The LiveTurn protocol

    @property
    def id(self) -> int:
        return self.turn.id

    @property
    def envelope(self) -> Envelope:
        return self.turn.asked_by.envelope

    @property
    def activity(self) -> str:
        return self.output.buffer.activity

    @property
    def asks(self) -> Sequence[Ask]:
        return self._requests.open_asks

    def text(self) -> str:
        return self.output.buffer.text_so_far()

    # For the agent's tools

    @property
    def is_with_agent(self) -> bool:
        return self._session is not None and self.control.can_stop

    async def confirm(self, title: str, detail: str) -> bool:
        """Asks the turn's person about something that one of our own tools is to do."""
        return await self._requests.confirm(title, detail)

    def room_for_pictures(self) -> Room:
        return room_left(session, self.settings.limits) if (session := self._session_now()) else Room(0, 0)

    def _session_now(self) -> SessionRecord | None:
        """With the pictures that the agent has opened by itself, which stay in its requests as zoomed ones do."""
        count = len(self._follower.picture_reads)
        return self._session and with_zoomed(self._session, Room(count * _BYTES_OF_A_READ_PICTURE, count))

    def note_pictures(self, added: Room) -> None:
        self._session = self._session and with_zoomed(self._session, added)

    # Its life

    @property
    def is_waiting(self) -> bool:
        """Whether it waits for one of the agent's slots, with its prompt not sent."""
        return self.control.phase is Phase.WAITING or (self.control.phase is Phase.PREPARING and self._slot.is_awaited)

    def postpone_if_idle(self) -> None:
        """At shutdown, a turn that the agent is not working on yet is left queued for the next process."""
        if self.control.phase < Phase.SENT and not self._slot.is_held and self.turn.state is TurnState.QUEUED:
            self.control.stop(Outcome.POSTPONED)

    def began_in(self, address: SessionAddress) -> None:
        """Names the session of a turn that the agent began, so that even a stop before `run` reaches it."""
        self._address, self._needs_cancel = address, True

    def give_way_to(self, successor: Turn) -> None:
        """`successor` holds this turn's messages, and is stored so together with this turn's ending."""
        self._successor = successor
        self.control.stop(Outcome.REPLACED)

    async def run(self) -> bool:
        """Ends the turn whatever happens. False if it was postponed instead, and so is still queued."""
        self._waits.note("queue", self.turn.waiting_since)
        try:
            with self.agent.in_use():
                ending = await self._find_ending()
                if ending.outcome is Outcome.POSTPONED:
                    self._displays.close(self.id, TurnState.CANCELLED)
                    return False
                # The chat hears of the ending at once, but the lane's next turn waits until the agent has stopped.
                await asyncio.gather(self._stop_agent(ending.outcome), self._end(ending))
                return True
        except asyncio.CancelledError:
            await self.output.save_draft()
            raise
        finally:
            self.is_over.set()

    async def _find_ending(self) -> Ending:
        values: Mapping[str, str] = {}
        try:
            outcome = await self.control.run(self._join if self.turn.state is TurnState.RUNNING else self._send)
        except Exception as error:
            failure = explain_failure(error, self.settings)
            outcome, values = failure.outcome, failure.values
            self._steps += failure.steps
        finally:
            self._requests.withdraw_own()
            await self._tasks.close()
            if self._unprompted:
                await self.output.add_unread(self._unprompted)
        return await self.output.ending(outcome, values, self._requests.denial)

    async def _stop_agent(self, outcome: Outcome) -> None:
        if self._address and self._needs_cancel and not self._follower.saw_the_end:
            is_told_to_stop = outcome in (Outcome.STOPPED, Outcome.RESET, Outcome.REVOKED, Outcome.DELETED)
            await self.agent.bridge.cancel(self._address, background=is_told_to_stop)

    async def _end(self, ending: Ending) -> None:
        suspects = self._pictures_shown if ending.outcome in _MAY_BE_A_PICTURES_FAULT else ()
        if ending.outcome is Outcome.LOST:
            suspects = [record.id for record in self.turn.attachments]
        ending = replace(
            ending,
            steps=[*self._steps, *ending.steps],
            suspects=suspects,
            # Stored only if this turn changed it, since a turn beside this one may have stored a newer row.
            session=None if self._session_now() == self._session_as_joined else self._session_now(),
            spent=self._spent if self._session else None,
            successor=self._successor,
        )
        replies = await self._recorder.end(self.turn, ending)
        self.control.mark_ended()
        self._displays.close(self.id, ending.outcome.state, replies)

    # Prepare, commit, send

    async def _send(self) -> Outcome:
        async with AsyncExitStack() as held:
            with self._waits.timing("other turns"), self._waits.telling_if_long():
                await held.enter_async_context(self._slot)
            self.control.mark_preparing()
            self._show_progress()
            work = TurnToPrepare(
                self.turn,
                self.agent,
                self.channel,
                self.settings,
                self._slot,
                self._waits,
                self._plans,
                held,
                self._opened,
            )
            prepared = await self._preparer.prepare(work)
            await self._commit(prepared)
            outcome = await self._follow(prepared.prompt.send(), prepared.session.live.address)
            await self.output.note_changes(prepared.session.workspace, is_behind=prepared.is_behind)
            return outcome

    def _show_progress(self) -> None:
        """Nobody waits for a turn that began by itself, and it may end with nothing to post."""
        if self.turn.origin == "person":
            self._displays.open(self.channel, self)

    def _opened(self, address: SessionAddress) -> None:
        """Opening a session reserves its workspace's process, so a turn that then sends nothing has to cancel."""
        self._address, self._needs_cancel = address, bool(address.process_key)

    async def _commit(self, prepared: Prepared) -> None:
        self.control.mark_sent()
        session, built = prepared.session, prepared.built
        steps = [*self._steps, *built.steps]
        self._steps.clear()
        notices = self._recorder.asker(self.turn).notice("\n".join(built.notices)) if built.notices else []
        self._session = session.record  # If a stop comes during the commit, the ending stores it again as it was.
        session_id = await self._recorder.start(self.turn, built.session_after, steps, notices)
        self._session = built.session_after._replace(id=session_id)
        self.pictures, self._pictures_shown = built.pictures, built.shown
        self._spent.pictures = len(built.shown)
        self.output.takes_files_from(session.folder)
        self._preparer.committed(self.turn, session, built)
        waited = round((time.time() - self.turn.asked_by.received_at) * 1000)
        log.info("turn.started", images=len(built.shown), messages=len(self.turn.messages), ms=waited)

    async def _join(self) -> Outcome:
        """Follows a turn that is running already: the agent began it, or an earlier process sent it."""
        self.control.mark_sent()
        self._session = self._session_as_joined = session = await self._preparer.sessions.of_running(
            self.turn, self.agent
        )
        self._address = address = address_of(session)
        workspace = workspace_of(self.turn.conversation, self.agent) if session.process_key else None
        self.output.takes_files_from(folder_of(session, workspace))
        if self.turn.origin != "agent":
            self._show_progress()
            return await self._follow(self.agent.bridge.recover(address, self.turn.handle), address)
        if not self._unprompted:
            raise AgentError("lost", "the agent's own turn ended with an earlier process")
        log.info("turn.unprompted")
        async with workspace.in_use() if workspace else nullcontext():
            outcome = await self._follow(self._unprompted, address)
            await self.output.note_changes(workspace, is_thorough=True)
        return outcome

    async def _follow(self, stream: Events, address: SessionAddress) -> Outcome:
        self._needs_cancel = True
        if self.turn.origin == "person":
            requests = self._requests
            self._tasks.spawn(
                send_progress_lines(
                    self.turn, self.channel, self.output, self._recorder, lambda: bool(requests.open_asks)
                )
            )
        return await self._follower.follow(stream, address)


@asynccontextmanager
async def _asking(slot: TurnSlot, control: TurnControl) -> AsyncIterator[None]:
    async with slot.lent():
        with control.clock_paused():
            yield
