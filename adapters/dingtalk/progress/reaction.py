"""The badge on a message that is being worked on."""

import asyncio

import structlog

from adapters.dingtalk.progress.context import ProgressContext
from adapters.dingtalk.progress.wire import new_id
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError
from bridge.model import Envelope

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
        api, key, label = context.api_for(route), new_id(), context.say("reaction")
        body = {
            "robotCode": api.robot_code(route),
            "openMsgId": route["message_id"],
            "openConversationId": self._envelope.chat.id,
            "emotionType": 2,
            "emotionName": label,
            "textEmotion": {"emotionId": "2659900", "emotionName": label, "text": label, "backgroundId": "im_bg_1"},
        }
        recall = [Call("POST", "robot/emotion/recall", body)]
        if not await context.cleanups.record(key, api, recall):
            return
        try:
            await api.call(Call("POST", "robot/emotion/reply", body), attempts=2)
            context.reactions.succeeded()
        except ApiError as error:
            log.warning("reaction.failed", channel=context.channel, error=str(error))
            context.reactions.failed(error, api.settings.card_pause)
            if not error.transient:
                await context.cleanups.forget(key)
                return
        await self._over.wait()
        await context.cleanups.run(key, context.api_for(route), recall)
