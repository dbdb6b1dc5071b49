"""What becomes of all that an agent produces in one turn: kept as it comes, and made into the turn's ending."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace

import structlog

from bridge.agents import events
from bridge.agents.events import AgentError, AgentEvent
from bridge.channel.approvals.turn_requests import Denial
from bridge.channel.outbox.answers import AnswerBuilder
from bridge.channel.outbox.files import AgentFiles
from bridge.channel.prompts.context import NOTHING_TO_REPORT
from bridge.channel.settings import CoreSettings
from bridge.channel.turns.answer_buffer import AnswerBuffer
from bridge.channel.turns.recorder import TurnRecorder
from bridge.media.workspace import AgentFolder
from bridge.model import Outcome
from bridge.records import Step
from bridge.store.records import Turn
from bridge.store.turns import Ending
from bridge.workspaces.errors import WorkspaceError
from bridge.workspaces.workspace import Workspace

log = structlog.get_logger()

_FIRST_DRAFT_AFTER = 0.25
_BETWEEN_DRAFTS = 2
# Each draft is written whole, so a long one is saved less often.
_DRAFT_CHARACTERS_PER_SECOND = 20_000
_LONGEST_ON_THE_LOOP = 50_000
_WHOLE = (Outcome.ANSWERED, Outcome.CUT_SHORT, Outcome.REFUSAL)
# After these the person has moved on, or may not read it, so what was written is only stored.
_NOT_SENT = (Outcome.STEERED, Outcome.REPLACED, Outcome.RESET, Outcome.REVOKED, Outcome.DELETED, Outcome.POSTPONED)


class TurnOutput:
    def __init__(self, turn: Turn, settings: CoreSettings, recorder: TurnRecorder) -> None:
        self.buffer = _new_buffer(settings)
        self._turn = turn
        self._settings = settings
        self._recorder = recorder
        self._footer = ""
        self._has_news = asyncio.Event()
        self.takes_files_from(None)

    def takes_files_from(self, folder: AgentFolder | None) -> None:
        files = AgentFiles(self._settings, self._turn.conversation.id, folder)
        self.buffer.folder = folder.folder if folder else None
        self.answer = AnswerBuilder(self._turn, self._recorder.asker(self._turn), files)

    async def add(self, event: AgentEvent) -> None:
        match event:
            case events.Text():
                self.buffer.add_text(event, time.time())
                self._has_news.set()
            case events.ToolCall():
                self.buffer.add_tool_call(event, time.time())
            case events.ImageOutput() | events.Resource():
                await self.answer.attach(event)

    async def add_unread(self, stream: AsyncGenerator[AgentEvent, None]) -> None:
        """Takes what has come already, for a turn that is ending before its stream was read."""
        with suppress(TimeoutError, StopAsyncIteration, AgentError):
            async with aclosing(stream):
                while True:
                    async with asyncio.timeout(0):
                        event = await anext(stream)
                    await self.add(event)

    async def keep_draft(self) -> None:
        """Stores the text as it grows, so that it outlives the bridge's process."""
        await self._has_news.wait()
        await asyncio.sleep(_FIRST_DRAFT_AFTER)
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            await self.save_draft()
            await asyncio.sleep(max(_BETWEEN_DRAFTS, self.buffer.length / _DRAFT_CHARACTERS_PER_SECOND))

    async def save_draft(self) -> None:
        """A recovered turn is read again from its start, and keeps its old draft until it has got that far."""
        if len(written := self.buffer.written()) > len(self._turn.draft):
            await self._recorder.save_draft(self._turn, written)

    async def note_changes(
        self, workspace: Workspace | None, *, is_behind: bool = False, is_thorough: bool = False
    ) -> None:
        """Takes the checkpoint that `/undo` goes back from, and writes the footer that tells of the changes."""
        try:
            used_tools = is_thorough or bool(self.buffer.tool_steps)
            changed = await workspace.checkpoint(used_tools=used_tools) if workspace else ()
        except WorkspaceError as error:
            log.warning("workspace.failed", reason=error.reason.value)  # The next turn or command tries again.
            return
        lines = [self._settings.say("workspace.changed", count=len(changed))] if changed else []
        self._footer = " ".join([*lines, *([self._settings.say("workspace.behind")] if is_behind else [])])

    async def ending(self, outcome: Outcome, values: Mapping[str, str], denial: Denial | None) -> Ending:
        """`values` fill in the outcome's notice. A fault of our own here still ends the turn, and keeps its text."""
        try:
            return await self._ending(outcome, values, denial)
        except Exception:
            log.exception("turn.crashed")
            ending = self._recorder.notice_ending(self._turn, Outcome.INTERNAL)
            return replace(ending, answer=self.buffer.written() or ending.answer, steps=self.buffer.tool_steps)

    async def _ending(self, outcome: Outcome, values: Mapping[str, str], denial: Denial | None) -> Ending:
        draft = self._turn.draft
        if draft and not (self.buffer.length and (outcome in _WHOLE or len(self.buffer.written()) >= len(draft))):
            self.buffer = _new_buffer(self._settings)
            self.buffer.add_text(events.Text(draft), self._turn.queued_at)
        is_whole, is_sent, was_denied = outcome in _WHOLE, outcome not in _NOT_SENT, denial is not None
        if self.buffer.length < _LONGEST_ON_THE_LOOP:
            text, narration = self.buffer.answer(is_whole=is_whole, was_denied=was_denied)
        else:
            text, narration = await asyncio.to_thread(self.buffer.answer, is_whole=is_whole, was_denied=was_denied)
        if self._turn.origin != "person" and text.rpartition("\n")[2].strip(" `*.。") == NOTHING_TO_REPORT:
            narration += [Step(time.time(), "narration", {"detail": text})]
            text = ""
        footer = self._footer if text or self._turn.origin == "person" else ""
        text, replies = await self.answer.replies(text, footer) if is_sent else (text, [])
        has_said_something = text != footer or self.answer.has_more_than_text
        if outcome is Outcome.ANSWERED and not has_said_something and self._turn.origin == "person":
            outcome = Outcome.DENIED if was_denied else Outcome.EMPTY
        if outcome is Outcome.DENIED and denial is Denial.BY_RULE:
            replies += self._recorder.asker(self._turn).notice(self._settings.say("only_planning"))
        elif outcome is not Outcome.ANSWERED and not (outcome is Outcome.DENIED and denial is Denial.EXPLAINED):
            replies += self._recorder.notice_ending(self._turn, outcome, **values).replies
        return Ending(outcome, text, replies, [*self.buffer.tool_steps, *narration])


def _new_buffer(settings: CoreSettings) -> AnswerBuffer:
    return AnswerBuffer(settings.limits.outgoing_file_bytes // 4, settings.secrets)
