"""The Feishu channel: joins the long connection, downloads, replies and progress to the core."""

from collections.abc import AsyncGenerator
from functools import partial

from adapters.feishu import content, stream
from adapters.feishu.api import Api
from adapters.feishu.context import ProgressContext
from adapters.feishu.diagnosis import diagnose
from adapters.feishu.errors import next_action
from adapters.feishu.inbound import Inbound
from adapters.feishu.progress import TurnProgress, add_reaction
from adapters.feishu.replies import Replies
from adapters.feishu.settings import FeishuSettings
from adapters.feishu.texts import say
from bridge.channel.base import ChannelBase, ReconfigureError
from bridge.channel.host import AskOutcome, Host, LiveTurn, Progress, Verdict
from bridge.channel.reports import ApiCalls, Check, LinkStatus
from bridge.kit.calls import LinkCounts
from bridge.kit.cleanups import Cleanups
from bridge.kit.faults import ApiError, Fault, as_send_errors, json_object, text_at
from bridge.kit.notes import BestEffortNotes
from bridge.kit.outages import Outages
from bridge.kit.sockets.accounts import Accounts
from bridge.kit.sockets.pool import ConnectionPool
from bridge.model import Attachment, Envelope, Json, Reply, Sender, TurnState
from bridge.tasks import Tasks, at_most

CLOSING_TIME = 3
# Feishu allows three seconds for the answer to a press.
PRESS_TIMEOUT = 2.5
_OUTCOMES: dict[str, AskOutcome] = {"deny": "denied", "approve": "approved"}


class FeishuChannel(ChannelBase[FeishuSettings]):
    settings_model = FeishuSettings
    platform = "Feishu"

    def __init__(self, name: str, settings: FeishuSettings, host: Host) -> None:
        super().__init__(name, settings, host)
        self._counts = LinkCounts()
        self._outages = Outages(BestEffortNotes(host.notes(f"feishu/{name}")))
        self._accounts = Accounts(self._new_api(settings), self._pool_of)
        cleanups = Cleanups(host.notes, host.nodes, f"feishu/{name}", self._accounts.client_of)
        self._context = ProgressContext(self._api_for, Replies(), cleanups, Tasks(), self._say)
        self._turns: dict[int, TurnProgress] = {}
        self._allowance_problem = ""
        self._press_topic = f"feishu/{name}/press"
        host.nodes.answer(self._press_topic, self._pressed_here)

    async def connect(self) -> None:
        await self._outages.load()
        self._context.cleanups.resume()
        self._accounts.pool.start()
        self._accounts.client.network.proxies.warn_of_unusable(self.name)

    def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes, None]:
        return self._api_for(attachment.source).download(attachment.source, self.host.limits)

    def split(self, text: str, *, markdown: bool) -> list[str]:
        return content.split(text, markdown=markdown)

    async def send(self, reply: Reply) -> str:
        with as_send_errors():
            return await self._context.replies.send(self._api_for(reply.route), reply)

    def show_progress(self, turn: LiveTurn) -> Progress:
        self._turns[turn.id] = TurnProgress(self._context, turn, self.settings, lambda: self._turns.pop(turn.id, None))
        return self._turns[turn.id]

    async def react(self, envelope: Envelope) -> bool:
        api = self._api_for(envelope.route)
        return self.settings.reactions and bool(await add_reaction(api, envelope.message_id, "OK"))

    def wants_progress_lines(self) -> bool:
        return self.settings.reply != "card"

    @classmethod
    async def diagnose(cls, settings: FeishuSettings) -> list[Check]:
        return await diagnose(settings)

    def status(self) -> LinkStatus:
        pool = self._accounts.pool
        return LinkStatus(
            healthy=pool.connected and not self._outages.is_down and not self._allowance_problem,
            connections=tuple(pool.states),
            outages=self._outages.report(),
            reconnects=self._counts.reconnects,
            api_calls=ApiCalls.of(self._counts.calls),
            last_error=pool.failure or self._allowance_problem,
        )

    async def reconfigure(self, settings: FeishuSettings) -> None:
        if failure := await self._accounts.reconfigure(settings, partial(self._new_api, settings)):
            raise ReconfigureError(failure)
        self.settings = settings

    async def stop_intake(self) -> None:
        await self._accounts.pool.go_offline()

    async def close(self) -> None:
        await self.stop_intake()
        for progress in list(self._turns.values()):
            await progress.close(TurnState.INTERRUPTED)
        async with at_most(CLOSING_TIME):  # What is not cleared up by then stays stored, for the next run.
            await self._context.tasks.wait()
        await self._context.tasks.close()
        await self._context.cleanups.close()
        await self._accounts.close()
        await self._outages.close()

    def _say(self, key: str, **values: object) -> str:
        return say(self.host.language, key, **values)

    def _alert(self, key: str, detail: str = "", **values: object) -> None:
        self.host.alert(f"{key}:{self.name}:{detail}", self._say(f"alert.{key}", channel=self.name, **values))

    def _new_api(self, settings: FeishuSettings) -> Api:
        return Api(self.name, settings, self.host.nodes, self._counts, self._note_outcome)

    def _api_for(self, origin: Json) -> Api:
        """The client of the app that got a message, given its route or an attachment's source."""
        return self._accounts.client_of(origin.get("app_id"))

    def _note_outcome(self, api: str, error: ApiError | None) -> None:
        """Only the message APIs matter here: the others are optional, or not counted against the allowance."""
        if not api.startswith("im/"):
            return
        if error is None:
            self._allowance_problem = ""
        elif error.fault is Fault.ALLOWANCE:
            self._allowance_problem = f"{error}. {next_action(error)}"
            self._alert("allowance_spent")
        elif error.fault is Fault.PERMISSION:
            self._alert("no_permission", api, error=error)

    def _pool_of(self, api: Api) -> ConnectionPool:
        inbound = Inbound(api, self.host)

        async def on_event(payload: Json) -> Json | None:
            event = json_object(payload.get("event"))
            match text_at(payload, "header", "event_type"):
                case "im.message.receive_v1":
                    await inbound.take(event, text_at(payload, "header", "tenant_key"))
                case "card.action.trigger":
                    return await self._pressed(event)
            return None

        def alert() -> None:
            if api is self._accounts.client:
                self._alert("bad_credentials")

        connect = partial(stream.connect, api, on_event)
        return ConnectionPool(api, connect, self._outages, alert, once_connected=api.token.keep_fresh)

    async def _pressed(self, event: Json) -> Json:
        response = await self._pressed_here(event) or await self.host.nodes.ask(self._press_topic, event, PRESS_TIMEOUT)
        return response or self._toast("gone")

    def _toast(self, verdict: Verdict) -> Json:
        return {"toast": {"type": "info", "content": self._say(f"press.{verdict}")}}

    async def _pressed_here(self, event: Json) -> Json | None:
        """None if this node has no such turn or request.

        It does no I/O: the answer carries the changed card, which would undo an update made meanwhile.
        """
        by = Sender(text_at(event, "operator", "open_id"))
        turn, ask, choice = (text_at(event, "action", "value", key) for key in ("stop", "ask", "choice"))
        if turn.isdecimal():
            verdict = self.host.stop(self.name, int(turn), by)
        else:
            verdict = self.host.decide(self.name, ask, by, [choice])
        if verdict == "gone":
            return None
        response = self._toast(verdict)
        if verdict == "done":
            outcome = _OUTCOMES.get(choice.partition("-")[0], "answered")
            for _, card in filter(None, [progress.close_request(ask, outcome) for progress in self._turns.values()]):
                response["card"] = {"type": "raw", "data": card.body}
        return response
