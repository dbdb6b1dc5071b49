"""Running one turn, from opening the session to committing its ending."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

import structlog

from bridge.agents import events
from bridge.agents.events import AgentError, AgentEvent
from bridge.agents.protocol import Session
from bridge.channel.active import ActiveTurn
from bridge.channel.approvals.pending import Approvals
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.outbox.answers import FILES_PER_ANSWER, Answer
from bridge.channel.outbox.delivery import Delivery, Parcel
from bridge.channel.outbox.markers import take_markers
from bridge.channel.outbox.replies import Addressee
from bridge.channel.prompts.assembly import Assembled, Assembly
from bridge.channel.shared import Shared
from bridge.model import Prompt, Reply, TurnState
from bridge.store.database import StoreError
from bridge.store.records import Step, Turn
from bridge.store.turns import Ending
from bridge.tasks import Tasks

log = structlog.get_logger()

_PROGRESS_WAITS_FOR_DELIVERY = 30
_TELL_OF_WAIT_AFTER = 2
_STATES = {
    **dict.fromkeys(["stopped", "steered", "reset", "revoked", "deleted", "shutdown", "stale"], TurnState.CANCELLED),
    **dict.fromkeys(["empty", "denied"], TurnState.ANSWERED),
    **dict.fromkeys(["lost", "restored"], TurnState.INTERRUPTED),
}


class Runner:
    def __init__(
        self, shared: Shared, delivery: Delivery, downloads: Downloads, approvals: Approvals, tasks: Tasks
    ) -> None:
        self._shared = shared
        self._delivery = delivery
        self._downloads = downloads
        self._approvals = approvals
        self._tasks = tasks

    async def run(self, active: ActiveTurn) -> None:
        """Ends the turn whatever happens, unless the process is stopping; the next one then picks it up."""
        active.agent.turns += 1
        try:
            active.note_wait("queue", active.turn.waiting_since)
            ending, agent_is_done = await self._outcome(active)
            if ending.outcome in ("crashed", "rejected", "timeout", "filtered"):
                ending = replace(ending, suspects=active.shown)
            if active.session_id and active.is_sent and not agent_is_done:
                cancelling = self._tasks.spawn(active.agent.bridge.cancel(active.session_id))
            else:
                cancelling = None
            parcels = [] if ending.outcome == "shutdown" else await self.commit(active.turn, ending, active.steps)
            active.is_committed = True
            if active.progress:
                self._tasks.spawn(self._close_progress(active, ending.state, parcels))
            if cancelling:
                await asyncio.wait([cancelling])
        finally:
            active.images = []
            active.agent.turns -= 1

    def notice_ending(self, turn: Turn, outcome: str, **values: object) -> Ending:
        replies = [] if outcome in ("deleted", "shutdown") else self._notice(turn, f"end.{outcome}", **values)
        return Ending(_STATES.get(outcome, TurnState.FAILED), outcome, replies=replies)

    async def commit(self, turn: Turn, ending: Ending, steps: list[Step]) -> list[Parcel]:
        conversation = turn.conversation
        milliseconds = round((time.monotonic() - turn.waiting_since) * 1000)
        try:
            parcels = self._delivery.send(await self._shared.store.turns.end(turn, ending, steps))
        except StoreError as error:
            log.error("store.failed", detail=str(error))
            parcels = self._delivery.send_unstored(conversation.channel, conversation.id, ending.replies)
        log.info("turn.ended", state=ending.state.value, outcome=ending.outcome, ms=milliseconds)
        self._shared.watchers.stored(conversation.id)
        return parcels

    async def _outcome(self, active: ActiveTurn) -> tuple[Ending, bool]:
        """The ending, and whether the agent is known to have stopped."""
        turn = active.turn
        try:
            try:
                result = await self._until_stopped(active)
            finally:
                active.is_over = True
                await active.tasks.close()
                active.give_slot()
            if isinstance(result, Ending):
                return result, False
            return await self._answered(active, result), result != "overflow"
        except AgentError as error:
            log.warning("turn.failed", failure=error.failure, detail=str(error))
            self._note_cause(active, str(error))
            return self.notice_ending(turn, error.failure), False
        except StoreError as error:
            log.error("store.failed", detail=str(error))
            self._note_cause(active, str(error))
            return self.notice_ending(turn, "disk"), False
        except Exception as error:
            log.exception("turn.crashed")
            self._note_cause(active, type(error).__name__)
            return self.notice_ending(turn, "internal"), False

    def _note_cause(self, active: ActiveTurn, cause: str) -> None:
        active.steps.append(Step(time.time(), "cause", {"cause": self._shared.secrets.mask(cause)}))

    async def _take_first_slot(self, active: ActiveTurn) -> None:
        """Until it has one, the turn is shown as waiting, and after a moment its sender is told so."""
        active.is_waiting = True
        later = asyncio.get_running_loop().call_later(
            _TELL_OF_WAIT_AFTER, lambda: active.tasks.spawn(self._wait_aside(active))
        )
        try:
            await active.take_slot()
        finally:
            later.cancel()
            active.is_waiting = False
        active.progress = active.progress or active.channel.show_progress(active)

    async def _until_stopped(self, active: ActiveTurn) -> Ending | str:
        """The agent's stop reason, or the ending of a turn that did not get that far."""
        while active.stop_reason in (None, "restart"):
            active.stop_reason = None
            deadline = asyncio.timeout(None)
            try:
                async with deadline as active.deadline:
                    return await self._converse(active)
            except TimeoutError:
                if not deadline.expired():
                    raise
                if not active.stop_reason:
                    return self.notice_ending(active.turn, "timeout")
            finally:
                active.deadline = None
        return self.notice_ending(active.turn, active.stop_reason)

    async def _converse(self, active: ActiveTurn) -> Ending | str:
        turn, conversation, bridge = active.turn, active.turn.conversation, active.agent.bridge
        known_id = conversation.session_id if conversation.agent == active.agent.name else None
        if turn.state is TurnState.RUNNING:
            if not known_id:
                raise AgentError("lost", "the channel has another agent now")
            active.session_id = known_id
            active.progress = active.channel.show_progress(active)
            active.expect_life()
            return await self._follow(active, bridge.recover(known_id, turn.handle))

        since = time.monotonic()
        await self._take_first_slot(active)
        active.note_wait("other turns", since)
        since = time.monotonic()
        session = await bridge.open_session(known_id, lambda: self._wait_aside(active))
        active.session_id = session.id
        active.note_wait("session", since)
        since = time.monotonic()
        if turn.attachments:
            active.give_slot()  # Or a few chats with slow downloads would keep every other from the agent.
        assembly = Assembly(self._shared, self._downloads, turn, active.agent, session)
        for record in turn.attachments:
            await self._downloads.wait(record)
        if turn.is_recovered:
            await self._shared.store.turns.set_preparing(turn.id, True)
        try:
            assembled = await assembly.build(is_new_session=session.id != known_id)
        finally:
            if turn.is_recovered:
                await self._shared.store.turns.set_preparing(turn.id, False)
        active.note_wait("attachments", since)
        if not assembled.prompt:
            self._note_pictures(active, assembled)
            return self.notice_ending(turn, "nothing_usable", items="\n".join(assembled.missing))

        since = time.monotonic()
        await active.take_slot()
        active.note_wait("other turns", since)
        async with aclosing(bridge.prompt(session.id, assembled.prompt)) as stream:
            since = time.monotonic()
            while not isinstance(event := await anext(stream), events.Sending):
                if isinstance(event, events.Waiting):
                    await self._wait_aside(active)
                elif isinstance(event, events.Reloaded) and not active.was_reopened:
                    active.was_reopened = True
                    active.stop("restart")
                    await asyncio.Future()  # The stop is on its way to this task.
            await active.take_slot()
            active.note_wait("back end", since)
            await self._mark_running(active, session, assembled, assembled.prompt)
            return await self._follow(active, stream)

    async def _wait_aside(self, active: ActiveTurn) -> None:
        """The turns that it waits for may need its slot to finish."""
        active.give_slot()
        if not active.was_told_to_wait:
            active.was_told_to_wait = True
            log.info("turn.waiting")
            conversation, notice = active.turn.conversation, active.asker.notice(self._shared.say("waiting"))
            await self._delivery.post(conversation.channel, conversation.id, notice)

    async def _mark_running(self, active: ActiveTurn, session: Session, assembled: Assembled, prompt: Prompt) -> None:
        if active.stop_reason:
            await asyncio.Future()  # The stop is already on its way to this task.
        turn, conversation, say = active.turn, active.turn.conversation, self._shared.say
        is_new = session.id != conversation.session_id
        held = assembled.held_before + sum(image.size for image in prompt.images)
        notices = [say("session.lost")] if is_new and conversation.session_id else []
        if assembled.missing:
            notices.append(self._shared.cite(say("missing.items", items="\n".join(assembled.missing)), turn.id))
        if assembled.held_before <= self._shared.limits.session_picture_bytes < held:
            notices.append(say("session.heavy"))
        self._note_pictures(active, assembled)
        conversation.agent, conversation.session_id = active.agent.name, session.id
        conversation.workspace = str(session.workspace) if session.workspace else None
        if is_new:
            conversation.briefed, conversation.picture_bytes = False, 0
        after = replace(conversation, briefed=conversation.briefed or assembled.briefs, picture_bytes=held)
        turn.state, active.shown = TurnState.RUNNING, assembled.shown
        steps, active.steps = active.steps, []
        replies = active.asker.notice("\n".join(notices)) if notices else []
        marked = self._shared.store.turns.mark_running(turn, after, steps, replies)
        # Sent from the callback, so that a stop during the commit cannot strand them in the store.
        marked.add_done_callback(lambda done: done.exception() or self._delivery.send(done.result()))
        await asyncio.shield(marked)
        conversation.briefed, conversation.picture_bytes = after.briefed, held  # Only now is the prompt sure to leave.
        self._downloads.store_now(turn.attachments)
        active.expect_life()
        waited = round((time.time() - turn.asked_by.received_at) * 1000)
        log.info("turn.started", images=len(prompt.images), messages=len(turn.messages), ms=waited)
        self._shared.watchers.stored(conversation.id)

    @staticmethod
    def _note_pictures(active: ActiveTurn, assembled: Assembled) -> None:
        for number, outcome in assembled.pictures.items():
            active.steps.append(Step(time.time(), "picture", {"number": number, "outcome": outcome}))
            log.debug("picture.settled", number=number, outcome=str(outcome))

    async def _follow(self, active: ActiveTurn, stream: AsyncGenerator[AgentEvent, None]) -> str:
        longest = self._shared.limits.outgoing_file_bytes // 4
        async with aclosing(stream):
            async for event in stream:
                active.expect_life()
                match event:
                    case events.Text():
                        active.add_text(event, longest)
                        if active.length > longest:
                            return "overflow"
                    case events.ToolCall():
                        active.add_tool_call(event)
                    case events.ImageOutput() if len(active.images) <= FILES_PER_ANSWER:
                        active.images.append(event)
                    case events.PermissionRequest():
                        active.tasks.spawn(self._approvals.settle(active, event))
                    case events.PermissionWithdrawn():
                        self._approvals.withdraw(active, event.id)
                    case events.ModeRestored():
                        notice = active.asker.notice(self._shared.say("mode_restored", mode=event.mode[:80]))
                        await self._delivery.post(active.channel.name, active.turn.conversation.id, notice)
                    case events.Accepted():
                        with suppress(StoreError):  # Only a restart would miss it.
                            await self._shared.store.turns.set_handle(active.id, event.handle)
                    case events.Ended():
                        return event.stop_reason
                    case _:
                        continue
                if active.progress:
                    active.progress.changed()
                self._shared.watchers.streamed(active.turn.conversation.id)
        raise AgentError("lost", "the events ended before the turn did")

    async def _answered(self, active: ActiveTurn, stop_reason: str) -> Ending:
        turn = active.turn
        if stop_reason == "cancelled":
            return self.notice_ending(turn, "denied" if active.was_denied else "stopped")
        message = active.final_message()
        text, paths = take_markers(message) if len(message) < 50_000 else await asyncio.to_thread(take_markers, message)
        replies = await Answer(self._shared, turn, active.asker).replies(
            text, [*dict.fromkeys([*active.announced, *paths]), *active.images]
        )
        if stop_reason in ("max_tokens", "max_turn_requests", "overflow"):
            return Ending(TurnState.ANSWERED, "cut_short", text, replies + self._notice(turn, "end.cut_short"))
        if replies:
            return Ending(TurnState.ANSWERED, "", text, replies)
        return self.notice_ending(
            turn, "refusal" if stop_reason == "refusal" else "denied" if active.was_denied else "empty"
        )

    def _notice(self, turn: Turn, key: str, **values: object) -> list[Reply]:
        text = self._shared.cite(self._shared.say(key, **values), turn.id)
        return Addressee.of(self._shared.channels[turn.conversation.channel], turn.asked_by.envelope, turn.id).notice(
            text
        )

    @staticmethod
    async def _close_progress(active: ActiveTurn, state: TurnState, parcels: list[Parcel]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROGRESS_WAITS_FOR_DELIVERY):
                for parcel in parcels[:1]:
                    await parcel.settled.wait()
        if active.progress:
            await active.progress.close(state)
