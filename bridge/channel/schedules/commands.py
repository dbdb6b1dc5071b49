"""The `/schedule` command."""

import re
from dataclasses import replace

from bridge.channel.commands.table import CommandCall, command
from bridge.channel.prompts.wording import as_quotation
from bridge.channel.registries import Channels
from bridge.channel.schedules.parsing import as_ascii, parse
from bridge.channel.schedules.schedules import Schedules
from bridge.channel.schedules.timing import ScheduleRefused
from bridge.channel.triggers.texts import in_label
from bridge.store.schedules import Schedule

_LINES = 50
_LIST = re.compile(r"(?:list|ls|列表)[.。]?", re.IGNORECASE)
_CHANGE = re.compile(r"(?:(?P<cancel>cancel|取消)|resume|恢复)\s*#?(?P<id>[0-9]{1,18})[.。]?", re.IGNORECASE)


class ScheduleCommands:
    def __init__(self, schedules: Schedules, channels: Channels) -> None:
        self._schedules = schedules
        self._channels = channels

    @command("schedule", argument=".*", in_order=True)
    async def schedule(self, call: CommandCall) -> str:
        argument = as_ascii(call.typed.argument)
        try:
            if _LIST.fullmatch(argument):
                return self._list(call)
            if found := _CHANGE.fullmatch(argument):
                schedule = self._find(call, int(found["id"]))
                return await (self._cancel(call, schedule) if found["cancel"] else self._resume(schedule))
            return await self._make(call)
        except ScheduleRefused as refused:
            return self._schedules.wording.refusal(refused)

    async def _make(self, call: CommandCall) -> str:
        schedules, envelope, channel = self._schedules, call.message.envelope, call.typed.channel
        when = parse(call.typed.argument, schedules.clock(), schedules.zone)
        quoted = "".join(part for part in envelope.quote.parts if isinstance(part, str)) if envelope.quote else ""
        text = f"{when.rest}\n\n{as_quotation(quoted)}".strip() if when.rest else ""
        agent = call.conversation.agent_among(self._channels.settings(channel).agents_in(envelope.chat.id))
        made = await schedules.add(
            replace(schedules.draft(channel, envelope, agent, when, text), made_by=call.message.id)
        )
        return schedules.wording.say("made", id=made.id, plan=schedules.wording.plan(made))

    def _list(self, call: CommandCall) -> str:
        """A group is shown only its own, since the others are not its business."""
        envelope, wording = call.message.envelope, self._schedules.wording
        theirs = [each for each in self._schedules.current() if self._may_manage(call, each)]
        shown = [each for each in theirs if not envelope.chat.is_group or each.chat.id == envelope.chat.id]
        shown.sort(key=lambda each: each.owner.id != envelope.sender.id)
        lines = []
        for each in shown[:_LINES]:
            owner = each.owner.name or each.owner.id if each.owner.id != envelope.sender.id else ""
            group = each.chat.title if each.chat.is_group and not envelope.chat.is_group else ""
            lines.append(" · ".join(filter(None, [wording.line(each), in_label(owner), in_label(group)])))
        if len(shown) > _LINES:
            lines.append(wording.say("more", count=len(shown) - _LINES))
        return "\n".join(lines) or wording.say("none")

    async def _cancel(self, call: CommandCall, schedule: Schedule) -> str:
        envelope = call.message.envelope
        is_news = schedule.owner.id != envelope.sender.id and schedule.chat.id != envelope.chat.id
        await self._schedules.cancel(schedule.id, tells_chat=is_news)
        return self._schedules.wording.say("cancelled", id=schedule.id)

    async def _resume(self, schedule: Schedule) -> str:
        wording = self._schedules.wording
        return wording.say("resumed", id=schedule.id, plan=wording.plan(await self._schedules.resume(schedule)))

    def _find(self, call: CommandCall, schedule_id: int) -> Schedule:
        schedule = self._schedules.get(schedule_id)
        if not schedule or not self._may_manage(call, schedule):
            raise ScheduleRefused("not_found", id=schedule_id)
        return schedule

    def _may_manage(self, call: CommandCall, schedule: Schedule) -> bool:
        person, channel = call.message.envelope.sender.id, call.typed.channel
        return schedule.channel == channel and (person == schedule.owner.id or call.is_from_admin)
