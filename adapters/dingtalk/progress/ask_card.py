"""The card on which a person approves a tool or answers the agent's question.

The template shows two lines of text, so the request itself goes as a message and the card holds only the choice.
"""

import asyncio

from adapters.dingtalk.progress import wire
from adapters.dingtalk.progress.context import ProgressContext
from bridge.channel.host import AskOutcome
from bridge.model import Ask, Json, Reply, Sender

TITLE_LENGTH = 60


class AskCard:
    def __init__(self, context: ProgressContext, reply: Reply, ask: Ask, asker: Sender) -> None:
        self.id = wire.new_id()
        self._context = context
        self._ask = ask
        self._route = reply.route
        self._ended = False
        self._receipt = context.tasks.spawn(self._open(reply, asker))

    async def receipt(self) -> str | None:
        """None if the card did not reach the chat."""
        return await asyncio.shield(self._receipt)

    def settled(self, outcome: AskOutcome) -> None:
        if not self._ended:
            self._ended = True
            self._context.tasks.spawn(self._close(outcome))

    def pressed(self, press: wire.Press) -> Json:
        context, ask = self._context, self._ask
        chosen = [choice for choice in ask.choices if choice.value in press.values and not press.cancelled]
        if self._ended or not (chosen or press.cancelled) or (len(chosen) > 1 and not ask.multiple):
            return {}
        values = [choice.value for choice in chosen] or ["deny"]
        # DingTalk forbids calling the update API while a press is handled: the answer carries the change.
        self._ended = True
        verdict = context.host.decide(context.channel, ask.id, Sender(press.user), values)
        if verdict != "done":
            self._ended = False
            return wire.private_change({"form_btn_text": context.say("forbidden")}) if verdict == "forbidden" else {}
        context.tasks.spawn(context.cleanups.forget(self.id))
        selected = ", ".join(choice.label for choice in chosen)
        outcome: AskOutcome = "denied" if "deny" in values else "answered" if ask.kind == "question" else "approved"
        return wire.change(self._closed(outcome) | {"selected_text": selected})

    def _closed(self, outcome: AskOutcome) -> wire.Variables:
        status = "submitted" if outcome == "answered" else outcome
        return {"card_status": status, "form_btn_text": self._context.say(f"ask_{outcome}")}

    async def _open(self, reply: Reply, asker: Sender) -> str | None:
        context, api = self._context, self._context.api_for(self._route)
        title = reply.text.partition("\n")[0][:TITLE_LENGTH]  # The request's heading, which tells it from the others.
        variables = wire.form(self._ask, title, context.say("see_above"), context.say("choose"), context.say("submit"))
        robot_code = api.robot_code(self._route)
        creation = wire.create(self.id, api.settings.ask_template, variables, robot_code, reply.chat, asker)
        return await context.open_card(api, self.id, creation, [wire.update(self.id, self._closed("cancelled"))])

    async def _close(self, outcome: AskOutcome) -> None:
        if await self.receipt() is not None:
            context = self._context
            closing = [wire.update(self.id, self._closed(outcome))]
            await context.cleanups.run(self.id, context.api_for(self._route), closing)
