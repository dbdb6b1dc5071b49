"""The card on which a person approves a tool or answers the agent's question.

The template shows two lines of text, so the request itself goes as a message and the card holds only the choice.
"""

import asyncio

from adapters.dingtalk.progress import wire
from adapters.dingtalk.progress.stage import Stage
from bridge.channel.host import AskOutcome
from bridge.model import Ask, Json, Reply, Sender

TITLE_LENGTH = 60


class AskCard:
    def __init__(self, stage: Stage, reply: Reply, ask: Ask, asker: Sender) -> None:
        self.id = wire.new_id()
        self._stage = stage
        self._ask = ask
        self._route = reply.route
        self._ended = False
        self._receipt = stage.tasks.spawn(self._open(reply, asker))

    async def receipt(self) -> str | None:
        """None if the card did not reach the chat."""
        return await asyncio.shield(self._receipt)

    def settled(self, outcome: AskOutcome) -> None:
        if not self._ended:
            self._ended = True
            self._stage.tasks.spawn(self._close(outcome))

    def pressed(self, press: wire.Press) -> Json:
        stage, ask = self._stage, self._ask
        chosen = [choice for choice in ask.choices if choice.value in press.values and not press.cancelled]
        if self._ended or not (chosen or press.cancelled) or (len(chosen) > 1 and not ask.multiple):
            return {}
        values = [choice.value for choice in chosen] or ["deny"]
        # DingTalk forbids calling the update API while a press is handled: the answer carries the change.
        self._ended = True
        verdict = stage.host.decide(stage.channel, ask.id, Sender(press.user), values)
        if verdict != "done":
            self._ended = False
            return wire.private_change({"form_btn_text": stage.say("forbidden")}) if verdict == "forbidden" else {}
        stage.tasks.spawn(stage.cleanups.forget(self.id))
        selected = ", ".join(choice.label for choice in chosen)
        outcome: AskOutcome = "denied" if "deny" in values else "answered" if ask.kind == "question" else "approved"
        return wire.change(self._closed(outcome) | {"selected_text": selected})

    def _closed(self, outcome: AskOutcome) -> wire.Variables:
        status = "submitted" if outcome == "answered" else outcome
        return {"card_status": status, "form_btn_text": self._stage.say(f"ask_{outcome}")}

    async def _open(self, reply: Reply, asker: Sender) -> str | None:
        stage, api = self._stage, self._stage.api_for(self._route)
        title = reply.text.partition("\n")[0][:TITLE_LENGTH]  # The request's heading, which tells it from the others.
        variables = wire.form(self._ask, title, stage.say("see_above"), stage.say("choose"), stage.say("submit"))
        robot_code = api.robot_code(self._route)
        creation = wire.create(self.id, api.settings.ask_template, variables, robot_code, reply.chat, asker)
        return await stage.open_card(api, self.id, creation, [wire.update(self.id, self._closed("cancelled"))])

    async def _close(self, outcome: AskOutcome) -> None:
        if await self.receipt() is not None:
            stage = self._stage
            closing = [wire.update(self.id, self._closed(outcome))]
            await stage.cleanups.settle(self.id, stage.api_for(self._route), closing)
