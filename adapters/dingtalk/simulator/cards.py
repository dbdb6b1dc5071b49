"""AI cards: create, deliver, stream, update and button presses."""

import json

from aiohttp import web

from adapters.dingtalk.simulator.gateway import Gateway, refusal
from adapters.dingtalk.simulator.records import CORP_ID, Ack, Card, Robot, opaque_id
from adapters.dingtalk.simulator.state import SharedState, dm_id
from adapters.dingtalk.simulator.stream import CARD_TOPIC, Stream
from bridge.model import Json

_PUBLIC_TEMPLATES = (
    "382e4302-551d-4880-bf29-a30acfab2e71.schema",
    "02fcf2f4-5e02-4a85-b672-46d1f715543e.schema",
    "675cde2f-f526-40cb-b828-f5b2b57b8b77.schema",
    "c2a6355b-9724-4f7e-9653-d33fcb3311bb.schema",
    "589420e2-c1e2-46ef-a5ed-b8728e654da9.schema",
    "1366a1eb-bc54-4859-ac88-517c56a9acb1.schema",
)
_FRAME_BYTES = 60_000
_DONE = {"success": True, "result": True}


class Cards:
    def __init__(self, state: SharedState, gateway: Gateway, stream: Stream) -> None:
        self._state = state
        self._stream = stream
        self._cards: dict[tuple[Robot, str], Card] = {}
        self._guids: set[tuple[Card, str]] = set()
        path, write = "/v1.0/card/instances", "Card.Instance.Write"
        gateway.paid_route("card_create", "POST", path, write, self._create)
        gateway.paid_route("card_deliver", "POST", f"{path}/deliver", write, self._deliver)
        gateway.paid_route("card_create_and_deliver", "POST", f"{path}/createAndDeliver", write, self._both)
        gateway.paid_route("card_update", "PUT", path, write, self._update)
        gateway.paid_route("card_stream", "PUT", "/v1.0/card/streaming", "Card.Streaming.Write", self._frame)

    def _find(self, robot: Robot, body: Json, missing: str = "param.cardNotExist") -> Card:
        if not (card := self._cards.get((robot, str(body.get("outTrackId"))))):
            raise refusal(missing)
        return card

    def _variables(self, body: Json) -> dict[str, str]:
        match body.get("cardData"):
            case {"cardParamMap": dict(variables)} if all(isinstance(value, str) for value in variables.values()):
                if any(map(self._state.is_forbidden, variables.values())):
                    raise refusal("param.contentUnsafe")
                return dict(variables)
        raise refusal("param.cardDataInvalid")

    async def _create(self, request: web.Request, robot: Robot, body: Json) -> Json:
        card_id, template = str(body.get("outTrackId") or ""), str(body.get("cardTemplateId"))
        if not card_id:
            raise refusal("param.outTrackIdEmpty")
        if template not in _PUBLIC_TEMPLATES:
            raise refusal("param.templateNotExist")
        if (robot, card_id) in self._cards:
            raise refusal("param.cardAlreadyExist")
        card = Card(card_id, robot, template, self._variables(body), str(body.get("callbackType", "")))
        self._cards[robot, card_id] = card
        self._state.recording.cards.append(card)
        return {"success": True, "result": card_id}

    async def _deliver(self, request: web.Request, robot: Robot, body: Json) -> Json:
        state, card = self._state, self._find(robot, body)
        prefix, _, space = str(body.get("openSpaceId")).partition("//")
        kind, _, target = space.partition(".")
        match prefix, kind, body:
            case "dtv1.card", "IM_GROUP", {"imGroupOpenDeliverModel": {"robotCode": robot.client_id}}:
                chat_id = target if target in state.groups and target not in state.disbanded else ""
            case "dtv1.card", "IM_ROBOT", {"imRobotOpenDeliverModel": {"spaceType": "IM_ROBOT"}}:
                chat_id = dm_id(robot, target) if target in state.users else ""
            case _:
                raise refusal("param.openSpaceIdInvalid")
        result = {"spaceType": kind, "spaceId": target, "success": bool(chat_id)}
        if not chat_id:
            return {"success": True, "result": [{**result, "errorMsg": "space not found"}]}
        card.chat_id, card.receipt = chat_id, opaque_id("pqk")
        return {"success": True, "result": [{**result, "carrierId": card.receipt}]}

    async def _both(self, request: web.Request, robot: Robot, body: Json) -> Json:
        created = await self._create(request, robot, body)
        delivered = await self._deliver(request, robot, body)
        return {"success": True, "result": {"outTrackId": created["result"], "deliverResults": delivered["result"]}}

    async def _update(self, request: web.Request, robot: Robot, body: Json) -> Json:
        self._apply(self._find(robot, body), body)
        return _DONE

    def _apply(self, card: Card, update: Json) -> None:
        variables = self._variables(update)
        by_key = (update.get("cardUpdateOptions") or {}).get("updateCardDataByKey")
        card.data = card.data | variables if by_key else variables

    async def _frame(self, request: web.Request, robot: Robot, body: Json) -> Json:
        card = self._find(robot, body, "param.stream.outTrackId")
        content = str(body.get("content") or "")
        faults = {
            "param.stream.guidEmpty": not body.get("guid"),
            "param.stream.keyEmpty": not body.get("key"),
            "param.stream.isFull": body.get("isFull") is not True,
            "param.stream.content": len(content.encode()) > _FRAME_BYTES,
            "param.contentUnsafe": self._state.is_forbidden(content),
        }
        if code := next((code for code, found in faults.items() if found), None):
            raise refusal(code)
        if (card, body["guid"]) not in self._guids:
            self._guids.add((card, body["guid"]))
            card.frames.append(content)
            card.data[body["key"]] = content
            if body.get("isError") or body.get("isFinalize"):
                card.data["flowStatus"] = "5" if body.get("isError") else "3"
        return _DONE

    async def press(self, card: Card, action: str, user: str, params: Json) -> Ack:
        if card.callback_type != "STREAM":
            raise ValueError("this card was not created with callbackType STREAM")
        callback = {
            "type": "actionCallback",
            "outTrackId": card.id,
            "corpId": CORP_ID,
            "userId": user,
            "content": json.dumps({"cardPrivateData": {"actionIds": [action], "params": params}}),
        }
        push = await self._stream.publish(card.robot, CARD_TOPIC, callback)
        if push.lost:
            raise ConnectionError("no connection subscribes to card callbacks")
        ack = (await self._state.recording.until(lambda: push.acks))[0]
        match ack.data:
            case {"response": {"cardData": dict()} as update}:
                self._apply(card, update)
                self._state.recording.changed()
        return ack
