"""The agent's tools for schedules. They reach only those that the turn's person has in the turn's chat."""

import re
from functools import partial

from pydantic import BaseModel, ConfigDict, Field

from bridge.agents.tools.tool import ToolResult, failure
from bridge.channel.agent_tools import TurnTool
from bridge.channel.schedules.parsing import Parsed, parse
from bridge.channel.schedules.schedules import Schedules
from bridge.channel.schedules.timing import ScheduleRefused
from bridge.channel.schedules.wording import Wording
from bridge.channel.turns.running import RunningTurn
from bridge.model import StoreError
from bridge.store.schedules import Schedule

_FORMS = (
    'One of: "in 30m" (s, m, h or d), "at 18:00", "at 2030-01-05 09:00", "every 2h", or a cron expression of five '
    'fields such as "0 9 * * 1-5". Give times of day as the person says them; do not convert them to another zone.'
)


class _Arguments(BaseModel):
    model_config = ConfigDict(defer_build=True, str_strip_whitespace=True)


class NewSchedule(_Arguments):
    when: str = Field(description=_FORMS)
    text: str = Field(description="The message that you will get then. It must make sense by itself.")


class NoArguments(_Arguments):
    pass


class WhichSchedule(_Arguments):
    id: int = Field(description="Its number, from list_schedules.")


class ScheduleTools:
    def __init__(self, schedules: Schedules) -> None:
        self._schedules = schedules

    def all(self) -> list[TurnTool]:
        making = (
            "Run a task or a reminder in this chat later or regularly. The person is asked to confirm it. "
            "Use this rather than cron, sleep or timers of your own, which do not last."
        )
        tools = [
            TurnTool("schedule", making, NewSchedule, self._make),
            TurnTool("list_schedules", "List this person's schedules in this chat.", NoArguments, self._list),
            TurnTool("cancel_schedule", "Cancel one of those schedules.", WhichSchedule, self._cancel),
        ]
        return [tool._replace(work=partial(self._run, tool)) for tool in tools]

    @property
    def _english(self) -> Wording:
        return Wording("en", self._schedules.zone)

    async def _run(self, tool: TurnTool, running: RunningTurn, arguments: BaseModel) -> ToolResult:
        if (trigger := running.envelope.trigger) and trigger.is_ownerless:
            return failure("No person began this turn, and a schedule needs an owner.")
        try:
            return await tool.work(running, arguments)
        except ScheduleRefused as refused:
            return failure(f"when: {_FORMS}" if refused.key == "usage" else self._english.refusal(refused))
        except StoreError:
            return failure("The bridge could not save that, so nothing has changed.")

    async def _make(self, running: RunningTurn, asked: NewSchedule) -> ToolResult:
        schedules, channel = self._schedules, running.channel.name
        draft = schedules.draft(channel, running.envelope, running.agent.name, self._parse(asked.when), asked.text)
        schedules.check_room_for(draft)
        wording = schedules.wording
        if not await running.confirm(wording.say("confirm"), f"{wording.plan(draft)}\n{draft.text}"):
            return failure("The person did not confirm it, so no schedule was made.")
        made = await schedules.add(draft)
        return ToolResult(self._english.say("made", id=made.id, plan=self._english.plan(made)))

    def _parse(self, when: str) -> Parsed:
        quoted = f'"{when}"' if re.match(r"[0-9*]\S*(\s+\S+){4}", when) else when
        parsed = parse(quoted, self._schedules.clock(), self._schedules.zone)
        if parsed.rest:
            raise ScheduleRefused("usage")
        return parsed

    async def _list(self, running: RunningTurn, _asked: NoArguments) -> ToolResult:
        english = self._english
        lines = [f"{english.line(each)}\nIn full: {each.text}" for each in self._theirs(running)]
        now = f"It is now {english.moment(self._schedules.clock())} ({english.zone})."
        return ToolResult("\n".join([now, *(lines or ["There are no schedules."])]))

    async def _cancel(self, running: RunningTurn, asked: WhichSchedule) -> ToolResult:
        """A schedule may end itself. Any other turn that no person began may be following a stranger's text."""
        if not (schedule := next((each for each in self._theirs(running) if each.id == asked.id), None)):
            raise ScheduleRefused("not_found", id=asked.id)
        wording, is_asked = self._schedules.wording, running.turn.origin == "person"
        is_its_own_run = schedule.last_run == running.envelope.message_id
        if not (
            is_asked or is_its_own_run or await running.confirm(wording.say("confirm_cancel"), wording.line(schedule))
        ):
            return failure("The person did not confirm it, so the schedule stays.")
        await self._schedules.cancel(schedule.id, tells_chat=is_its_own_run)
        return ToolResult(self._english.say("cancelled", id=schedule.id))

    def _theirs(self, running: RunningTurn) -> list[Schedule]:
        """A person has one DM, though its id is empty until they have written in it."""
        chat, owner = running.envelope.chat, (running.channel.name, running.envelope.sender.id)
        return [
            each
            for each in self._schedules.current()
            if (each.channel, each.owner.id) == owner
            and (each.chat.id == chat.id or not (each.chat.is_group or chat.is_group))
        ]
