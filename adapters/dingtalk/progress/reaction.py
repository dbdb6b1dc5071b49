"""The badge on a message that is being worked on, or that has been taken."""

import asyncio

import structlog

from adapters.dingtalk.progress.context import ProgressContext
from adapters.dingtalk.progress.wire import new_id
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError
from bridge.model import Envelope, Json

log = structlog.get_logger()


class Reaction:
    """Appears only after `delay`, so that a quick turn costs no calls."""

    def __init__(self, context: ProgressContext, envelope: Envelope, delay: float) -> None:
        self._context = context
        self._envelope = envelope
        self._over = asyncio.Event()
        self._timer = asyncio.get_running_loop().call_later(delay, lambda: context.tasks.spawn(self._show()))

    def remove(self) -> None:
        self._timer.cancel()
        self._over.set()

    async def _show(self) -> None:
        context, route = self._context, self._envelope.route
        api, key = context.api_for(route), new_id()
        body = _badge(context, self._envelope, context.say("reaction"))
        recall = [Call("POST", "robot/emotion/recall", body)]
        if not await context.cleanups.record(key, api, recall):
            return
        if (error := await _add(context, self._envelope, body)) and not error.transient:
            await context.cleanups.forget(key)
            return
        await self._over.wait()
        await context.cleanups.run(key, context.api_for(route), recall)


async def acknowledge(context: ProgressContext, envelope: Envelope) -> bool:
    """Puts a badge on the message for good. False if it may not be there."""
    if not envelope.route.get("message_id") or not context.allows(context.reactions):
        return False
    return not await _add(context, envelope, _badge(context, envelope, "OK"))


def _badge(context: ProgressContext, envelope: Envelope, label: str) -> Json:
    return {
        "robotCode": context.api_for(envelope.route).robot_code(envelope.route),
        "openMsgId": envelope.route["message_id"],
        "openConversationId": envelope.chat.id,
        "emotionType": 2,
        "emotionName": label,
        "textEmotion": {"emotionId": "2659900", "emotionName": label, "text": label, "backgroundId": "im_bg_1"},
    }


async def _add(context: ProgressContext, envelope: Envelope, badge: Json) -> ApiError | None:
    api = context.api_for(envelope.route)
    try:
        await api.call(Call("POST", "robot/emotion/reply", badge), attempts=2)
    except ApiError as error:
        log.warning("reaction.failed", channel=context.channel, error=str(error))
        context.reactions.failed(error, api.settings.card_pause)
        return error
    context.reactions.succeeded()
    return None
