"""The card API's calls and callbacks, and the variables of the two templates. No I/O."""

import uuid
from dataclasses import dataclass

from bridge.kit.calls import Call, to_json
from bridge.kit.faults import ApiError, Fault, json_object
from bridge.model import Ask, Chat, Json, Sender

PERMISSIONS = "Card.Instance.Write, Card.Streaming.Write"
STOP = "btn_stop"
FIELD = "choice"

Variables = dict[str, str]


def new_id() -> str:
    return uuid.uuid4().hex


def create(card_id: str, template: str, variables: Variables, robot_code: str, chat: Chat, asker: Sender) -> Call:
    """`asker.id` is a staff id, or empty for someone outside the organisation."""
    body: Json = {
        "cardTemplateId": template,
        "outTrackId": card_id,
        "callbackType": "STREAM",
        "cardData": {"cardParamMap": variables},
        "userIdType": 1,
    }
    if chat.is_group:
        mention = {"atUserIds": {asker.id: asker.name or asker.id}} if asker.id else {}
        body["openSpaceId"] = f"dtv1.card//IM_GROUP.{chat.id}"
        body["imGroupOpenSpaceModel"] = {"supportForward": True}
        body["imGroupOpenDeliverModel"] = {"robotCode": robot_code, **mention}
    else:
        body["openSpaceId"] = f"dtv1.card//IM_ROBOT.{asker.id}"
        body["imRobotOpenSpaceModel"] = {"supportForward": True}
        body["imRobotOpenDeliverModel"] = {"spaceType": "IM_ROBOT", "robotCode": robot_code}
    return Call("POST", "card/instances/createAndDeliver", body)


def receipt_of(creation: Call, answer: Json) -> str:
    match json_object(answer.get("result")).get("deliverResults"):
        case [{"success": True} as delivery, *_]:
            return str(delivery.get("carrierId") or "")
    raise ApiError(creation.name, Fault.REFUSED, "not delivered")


def frame(card_id: str, key: str, content: str, *, last: bool = False) -> Call:
    body = {"outTrackId": card_id, "guid": new_id(), "key": key, "content": content}
    return Call("PUT", "card/streaming", {**body, "isFull": True, "isFinalize": last, "isError": False})


def change(variables: Variables) -> Json:
    """Serves as an update's body and as the answer to a press."""
    return {"cardData": {"cardParamMap": variables}, "cardUpdateOptions": {"updateCardDataByKey": True}}


def private_change(variables: Variables) -> Json:
    """An answer to a press that only the person who pressed sees."""
    return {"userPrivateData": {"cardParamMap": variables}, "cardUpdateOptions": {"updatePrivateDataByKey": True}}


def update(card_id: str, variables: Variables) -> Call:
    return Call("PUT", "card/instances", {"outTrackId": card_id, **change(variables)})


def working(key: str, content: str) -> Variables:
    return {key: content, "flowStatus": "2", "hasAction": "true", "stop_action": "true"}


def finish(card_id: str, key: str, content: str) -> tuple[Call, Call]:
    """The frame that ends the stream, then the update that gives the card its lasting content."""
    variables = {
        key: content,
        "blockList": to_json([{"type": 0, "markdown": content}]),
        "copy_content": content,
        "statusLine": "",
        "flowStatus": "3",
        "hasAction": "false",
        "stop_action": "false",
    }
    return frame(card_id, key, content, last=True), update(card_id, variables)


def form(ask: Ask, title: str, text: str, label: str, button: str) -> Variables:
    field = {
        "name": FIELD,
        "label": label,
        "type": "MULTI_CHECKBOX_GROUP" if ask.multiple else "CHECKBOX_GROUP",
        "required": True,
        "options": [{"value": choice.value, "text": choice.label} for choice in ask.choices],
    }
    return {
        "question_id": ask.id,
        "question_title": title,
        "question_desc": text,
        "card_status": "pending",
        "form_btn_text": button,
        "form": to_json({"fields": [field]}),
    }


@dataclass(frozen=True, slots=True)
class Press:
    """`values` holds what was ticked in a form, or else the ids of the buttons pressed."""

    card_id: str
    user: str
    values: tuple[str, ...]
    cancelled: bool


def _texts(value: object) -> tuple[str, ...]:
    picked = value.get("value") if isinstance(value, dict) else value
    items = picked if isinstance(picked, list) else [picked]
    return tuple(str(item) for item in items if isinstance(item, str | int))


def parse_press(data: str) -> Press:
    callback = json_object(data)
    action = json_object(json_object(callback.get("content") or callback.get("value")).get("cardPrivateData"))
    parameters = json_object(action.get("params"))
    return Press(
        card_id=str(callback.get("outTrackId") or ""),
        user=str(callback.get("userId") or ""),
        values=_texts(json_object(parameters.get("form")).get(FIELD)) or _texts(action.get("actionIds")),
        cancelled=parameters.get("user_cancel") in (True, "true"),
    )
