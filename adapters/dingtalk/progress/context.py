"""What a channel's reactions and cards share, including when to do without them."""

import time
from collections.abc import Callable, Sequence

import structlog

from adapters.dingtalk.allowances import AllowanceMeter
from adapters.dingtalk.api.client import Api
from adapters.dingtalk.api.errors import next_action
from adapters.dingtalk.progress import wire
from adapters.dingtalk.texts import say
from bridge.channel.host import Host
from bridge.kit.calls import Call
from bridge.kit.cleanups import Cleanups
from bridge.kit.faults import ApiError, Fault
from bridge.model import Json
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

FAILURES_BEFORE_PAUSE = 3
CLOSING_TIME = 2


class CircuitBreaker:
    """Pauses cards or reactions when they keep failing, since failed calls are paid for too."""

    def __init__(self) -> None:
        self._failures = 0
        self._until = 0.0
        self._cause = ""

    @property
    def cause(self) -> str:
        """Why they are paused, or nothing."""
        return self._cause if time.monotonic() < self._until else ""

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, error: ApiError, pause: float) -> bool:
        """Whether this failure begins a pause."""
        # Throttling and moderation say nothing about the next turn.
        if error.fault is Fault.THROTTLED or error.code == "param.contentUnsafe" or self.cause:
            return False
        self._failures += 1
        if self._failures < FAILURES_BEFORE_PAUSE and error.fault is not Fault.PERMISSION:
            return False
        self._failures, self._until = 0, time.monotonic() + pause
        self._cause = f"{error}. {next_action(error)}" if error.fault is Fault.PERMISSION else str(error)
        return True


class ProgressContext:
    def __init__(self, channel: str, host: Host, allowances: AllowanceMeter, api_for: Callable[[Json], Api]) -> None:
        self.channel = channel
        self.host = host
        self.allowances = allowances
        self.api_for = api_for
        self.cleanups = Cleanups(
            host.notes, host.nodes, f"dingtalk/{channel}", lambda robot: api_for({"client_id": robot})
        )
        self.tasks = Tasks()
        self.cards = CircuitBreaker()
        self.reactions = CircuitBreaker()

    def say(self, key: str, **values: object) -> str:
        return say(self.host.language, key, **values)

    def allows(self, breaker: CircuitBreaker) -> bool:
        return not (breaker.cause or self.allowances.running_low)

    async def open_card(self, api: Api, card_id: str, creation: Call, closing: Sequence[Call]) -> str | None:
        """Returns the receipt if the card reached its chat. `closing` is stored first, in case the process dies."""
        if not await self.cleanups.record(card_id, api, closing):
            return None
        try:
            return wire.receipt_of(creation, await api.call(creation, attempts=2))
        except ApiError as error:
            self.card_failed(api, error)
            may_exist = error.fault is Fault.UNCERTAIN or error.code == "param.cardAlreadyExist"
            self.tasks.spawn(self.cleanups.run(card_id, api, closing[-1:] if may_exist else ()))
            return None

    def card_failed(self, api: Api, error: ApiError) -> None:
        log.warning("card.failed", channel=self.channel, error=str(error))
        if self.cards.failed(error, api.settings.card_pause):
            log.error("cards.paused", channel=self.channel, seconds=api.settings.card_pause, error=self.cards.cause)
            key = "cards_need_permission" if error.fault is Fault.PERMISSION else "cards_failing"
            text = self.say(key, channel=self.channel, code=error.code, scope=error.scope or wire.PERMISSIONS)
            self.host.alert(f"{key}:{self.channel}:{error.scope}", text)

    async def close(self) -> None:
        """Cleanups that do not finish in time stay stored, for the channel's next run."""
        async with at_most(CLOSING_TIME):
            await self.tasks.wait()
        await self.tasks.close()
        await self.cleanups.close()
