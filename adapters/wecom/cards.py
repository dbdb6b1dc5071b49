"""The buttons with which a person settles a request. A card holds little text, so the request goes before it."""

import structlog

from adapters.wecom.replies import Replies
from adapters.wecom.robot import Robot
from adapters.wecom.texts import say
from bridge.channel.host import Host
from bridge.kit.faults import ApiError, json_object, text_at
from bridge.model import Ask, Json, Reply, Sender

log = structlog.get_logger()

_MOST_BUTTONS = 6
_TITLE_LENGTH = 26
_LABEL_LENGTH = 10
_NO_CHOICE = "closed"


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _card(ask_id: str, title: str, note: str, buttons: dict[str, str]) -> Json:
    return {
        "card_type": "button_interaction",
        "task_id": ask_id,
        "main_title": {"title": _clipped(title, _TITLE_LENGTH), "desc": note},
        "button_list": [{"key": key, "text": _clipped(label, _LABEL_LENGTH)} for key, label in buttons.items()],
    }


class AskCards:
    """WeCom lets a card change only in answer to a click, so one that was settled by word keeps its buttons."""

    def __init__(self, robot: Robot, replies: Replies, host: Host) -> None:
        self._robot = robot
        self._replies = replies
        self._host = host
        self._open: dict[str, tuple[str, dict[str, str]]] = {}

    def offer(self, reply: Reply, ask: Ask) -> Json | None:
        """The card for a request that the chat has been shown, unless buttons cannot hold its choices."""
        if not reply.whole or ask.multiple or not 0 < len(ask.choices) <= _MOST_BUTTONS:
            return None
        is_question = ask.kind == "question"
        buttons = {
            choice.value: f"{choice.value}. {choice.label}" if is_question else self._say(f"button.{choice.value}")
            for choice in ask.choices
        }
        title = reply.text.partition("\n")[0]  # The request's heading, which tells it from the others.
        self._open[ask.id] = title, buttons
        return _card(ask.id, title, self._say("see_above"), buttons)

    async def send(self, after: Reply, card: Json) -> None:
        """If it fails, the request can still be settled by word."""
        try:
            await self._replies.post(after, {"msgtype": "template_card", "template_card": card})
        except ApiError as error:
            log.warning("card.failed", channel=self._robot.channel, error=str(error))

    def forget(self, ask_id: str) -> None:
        self._open.pop(ask_id, None)

    async def clicked(self, req_id: str, body: Json) -> None:
        event, user = json_object(body.get("event")), text_at(body, "from", "userid")
        click = json_object(event.get("template_card_event")) or event
        ask_id, key = text_at(click, "task_id"), text_at(click, "event_key")
        if not (ask_id and user) or key == _NO_CHOICE:
            return
        title, buttons = self._open.get(ask_id, (self._say("closed"), {}))
        if buttons and key not in buttons:
            return
        verdict = self._host.decide(self._robot.channel, ask_id, Sender(user), [key]) if buttons else "gone"
        update: Json = {"response_type": "update_template_card"}
        if verdict == "forbidden":
            update |= {"template_card": _card(ask_id, title, self._say("forbidden"), buttons), "userids": [user]}
        else:
            label = f"✓ {buttons[key]}" if verdict == "done" else self._say("closed")
            update["template_card"] = _card(ask_id, title, self._say("gone"), {_NO_CHOICE: label})
        try:
            await self._robot.call("aibot_respond_update_msg", update, req_id)
        except ApiError as error:
            log.warning("card.failed", channel=self._robot.channel, error=str(error))

    def _say(self, key: str) -> str:
        return say(self._host.language, key)
