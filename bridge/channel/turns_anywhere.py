"""Reading and steering a turn, on whichever node it runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from bridge.channel.console import ShownTurn
from bridge.channel.core import Core
from bridge.channel.host import Verdict
from bridge.channel.registries import Channels
from bridge.model import Ask, Choice, Json, Sender, StoreError
from bridge.store.turns import Turns

# The owner's answer ends the wait, so this runs out only if some node hangs.
_LONGEST_WAIT = 5


@dataclass(frozen=True, slots=True)
class _TurnElsewhere:
    id: int
    activity: str
    asks: Sequence[Ask]
    answer: str

    def text(self) -> str:
        return self.answer


class TurnsAnywhere:
    """Each method looks on this node first. A node that does not have the turn gives no answer."""

    def __init__(self, core: Core, turns: Turns, channels: Channels) -> None:
        self._core = core
        self._nodes = core.nodes
        self._turns = turns
        self._channels = channels
        self._nodes.answer("turn/live", self._describe_live)
        self._nodes.answer("turn/asking", self._list_asking)
        self._nodes.answer("turn/stop", self._stop_here)
        self._nodes.answer("turn/decide", self._try_deciding)
        self._nodes.answer("turn/front", self._move_to_front_here)

    async def live(self, conversation_id: int, *, with_text: bool) -> ShownTurn | None:
        if lane := self._core.lanes.get(conversation_id):
            return lane.running if lane.is_working else None
        question = {"conversation": conversation_id, "with_text": with_text}
        if not (live := await self._nodes.ask("turn/live", question, _LONGEST_WAIT)):
            return None
        asks = [Ask(**ask | {"choices": tuple(Choice(**each) for each in ask["choices"])}) for ask in live["asks"]]
        return _TurnElsewhere(live["id"], live["activity"], asks, live["text"])

    async def asking(self) -> dict[int, int]:
        of_each_node = [await self._list_asking(None), *await self._nodes.ask_all("turn/asking", None)]
        return dict(pair for pairs in of_each_node for pair in pairs)

    async def stop(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        question = {"channel": channel, "turn": turn_id, "by": asdict(by)}
        return await self._stop_here(question) or await self._nodes.ask("turn/stop", question, _LONGEST_WAIT) or "gone"

    async def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        question = {"channel": channel, "ask": ask_id, "by": asdict(by), "values": values}
        here = await self._try_deciding(question)
        return here or await self._nodes.ask("turn/decide", question, _LONGEST_WAIT) or "gone"

    def decide_here(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        """The copies that this node keeps of other nodes' requests do not count, since they may be out of date."""
        approvals = self._core.approvals
        is_here = any(entry.ask.id == ask_id for entry in approvals.open_here(channel))
        return approvals.decide(channel, ask_id, by, values) if is_here else "gone"

    async def move_to_front(self, turn_id: int) -> bool:
        here = await self._move_to_front_here(turn_id)
        return bool(here or await self._nodes.ask("turn/front", turn_id, _LONGEST_WAIT))

    async def _describe_live(self, question: Json) -> Json | None:
        if not (lane := self._core.lanes.get(question["conversation"])):
            return None
        if not (lane.is_working and (turn := lane.running)):
            return {}
        text = turn.text() if question["with_text"] else ""
        return {"id": turn.id, "activity": turn.activity, "asks": [asdict(ask) for ask in turn.asks], "text": text}

    async def _list_asking(self, _question: Any) -> list[tuple[int, int]]:
        turns = (entry.turn for channel in self._channels for entry in self._core.approvals.open_here(channel))
        return [(turn.id, turn.conversation.id) for turn in turns]

    async def _stop_here(self, question: Json) -> Verdict | None:
        verdict = self._core.lanes.stop_for(Sender(**question["by"]), question["channel"], question["turn"])
        return None if verdict == "gone" else verdict

    async def _try_deciding(self, question: Json) -> Verdict | None:
        verdict = self.decide_here(question["channel"], question["ask"], Sender(**question["by"]), question["values"])
        return None if verdict == "gone" else verdict

    async def _move_to_front_here(self, turn_id: int) -> bool | None:
        if not (turn := self._core.lanes.move_to_front(turn_id)):
            return None
        with suppress(StoreError):  # Only a restart would bring the old order back.
            await self._turns.move_to_front(turn_id)
        self._core.watchers.stored(turn.conversation.id)
        return True
