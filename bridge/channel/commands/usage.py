"""The command that tells how much has been used."""

from collections.abc import Sequence
from datetime import date
from functools import partial

from bridge.channel.commands.table import CommandCall, command
from bridge.channel.outbox.literal import literal
from bridge.store.usage import Usage, UsageRow, cost_text

_LINES = 15
_DAYS = 7


class UsageCommands:
    def __init__(self, usage: Usage) -> None:
        self._usage = usage

    @command("usage")
    async def usage(self, call: CommandCall) -> str:
        """An admin sees everyone's, but only in a DM."""
        envelope, channel = call.message.envelope, call.typed.channel
        sees_all = not envelope.chat.is_group and call.is_from_admin
        only = {"channel": channel} if sees_all else {"channel": channel, "person": envelope.sender.id}
        sums = partial(self._usage.sums, date.today().replace(day=1), only=only)
        if not (total := await sums([])):
            return call.say("usage.none")
        people, agents = [sorted(await sums([key]), key=lambda row: -row.turns)[:_LINES] for key in ("person", "agent")]
        sections = {
            "usage.by_person": [(literal(row.name or row.person, 30), row) for row in people if sees_all],
            "usage.by_agent": [(row.agent, row) for row in agents if len(agents) > 1],
            "usage.by_day": [(row.day[5:], row) for row in (await sums(["day"]))[-_DAYS:]],
        }
        blocks = [_lines(call, [(call.say("usage.everyone" if sees_all else "usage.yours"), total[0])])]
        blocks += [f"{call.say(key)}\n{_lines(call, lines)}" for key, lines in sections.items() if lines]
        return "\n\n".join(blocks)


def _lines(call: CommandCall, rows: Sequence[tuple[str, UsageRow]]) -> str:
    lines = []
    for name, row in rows:
        line = call.say("usage.line", name=name, turns=row.turns, pictures=row.pictures)
        if tokens := row.input_tokens + row.output_tokens:
            line += call.say("usage.tokens", tokens=f"{tokens:,}")
        costs = [cost_text(amount, literal(currency, 8)) for currency, amount in row.costs.items()]
        lines.append(line + (call.say("usage.cost", cost=" + ".join(costs)) if costs else ""))
    return "\n".join(lines)
