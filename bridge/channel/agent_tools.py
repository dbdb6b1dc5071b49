"""The tools that we offer to agents. Each reaches only the conversation whose session called it."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from bridge.agents.tools.tool import Tool, ToolResult, failure
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.turns.lanes import Lanes
from bridge.channel.turns.running import RunningTurn
from bridge.media.blocks import Room
from bridge.media.fitting import zoom
from bridge.model import AttachmentError, PromptImage, Reply, StoredFile
from bridge.store.turns import Turns
from bridge.tasks import at_most
from bridge.texts import explain

TOOL_NAMES = ("zoom", "send_file", "send_message", "schedule", "list_schedules", "cancel_schedule")
SENDS_PER_TURN = 10
_LONGEST_MESSAGE = 10_000
_LONGEST_WAIT_FOR_DELIVERY = 20
_PICTURES_SEARCHED = 2000
_SMALLEST_USEFUL_ZOOM = 30_000


class _Arguments(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class Zoom(_Arguments):
    picture: str = Field(description="The picture's number in the latest message with pictures, or its file's path.")
    x: int = Field(description="The region's left edge, in pixels of the original.")
    y: int = Field(description="Its top edge.")
    width: int = Field(gt=0, description="Up to about 1000 by 1000 pixels is shown at full detail.")
    height: int = Field(gt=0)


class SendFile(_Arguments):
    path: str = Field(min_length=1, description="A file in your workspace.")


class SendMessage(_Arguments):
    text: str = Field(pattern=r"\S", max_length=_LONGEST_MESSAGE, description="Markdown.")


class TurnTool(NamedTuple):
    """Like a `Tool`, but `work` gets the turn that is running in the conversation."""

    name: str
    description: str
    arguments: type[BaseModel]
    work: Callable[[RunningTurn, Any], Awaitable[ToolResult]]


def in_running_turn(tool: TurnTool, lanes: Callable[[], Lanes]) -> Tool:
    async def call(conversation_id: int, arguments: Any) -> ToolResult:
        lane = lanes().get(conversation_id)
        if not (running := lane.with_agent if lane else None):
            return failure("No turn is running in this conversation. Say it in your answer instead.")
        try:
            return await tool.work(running, arguments)
        except AttachmentError as error:
            return failure(f"That did not work: {explain('en', error.problem)}.")

    return Tool(tool.name, tool.description, tool.arguments, call)


class AgentTools:
    def __init__(self, turns: Turns, delivery: Delivery) -> None:
        self._turns = turns
        self._delivery = delivery

    def all(self) -> list[TurnTool]:
        return [
            TurnTool("zoom", "Look at a region of a picture from this chat at full detail.", Zoom, self._zoom),
            TurnTool("send_file", "Send a file or picture to this chat now.", SendFile, self._send_file),
            TurnTool(
                "send_message",
                "Tell this chat something now, while you go on working. Your final answer is sent without this.",
                SendMessage,
                self._send_message,
            ),
        ]

    async def _zoom(self, running: RunningTurn, asked: Zoom) -> ToolResult:
        if not (picture := await self._find_picture(running, asked.picture)):
            return failure("This conversation has no such picture. Give its number or its path.")
        room = running.room_for_pictures()
        if room.blocks < 1 or room.bytes < _SMALLEST_USEFUL_ZOOM:
            running.note_pictures(Room(0, room.blocks + 1))  # Overfull, so that the next turn sheds pictures.
            return failure("The request has no room for another picture. There will be after the user's next message.")
        # Reserved before the wait, since the model may ask for several regions at once.
        reserved = Room(max(_SMALLEST_USEFUL_ZOOM, room.bytes // min(room.blocks, 3)), 1)
        running.note_pictures(reserved)
        used = Room(0, 0)
        try:
            region = (asked.x, asked.y, asked.x + asked.width, asked.y + asked.height)
            zoomed = await zoom(picture, region, running.settings.limits, most_bytes=reserved.bytes)
            used = Room(zoomed.file.size, 1)
        except ValueError as error:
            return failure(str(error))
        finally:
            running.note_pictures(Room(used.bytes - reserved.bytes, used.blocks - reserved.blocks))
        left, top, right, bottom = zoomed.box
        detail = "at full detail" if zoomed.scale >= 1 else f"at {zoomed.scale:.0%}; a smaller region shows more"
        image = PromptImage(1, zoomed.file.path, zoomed.file.mime_type, zoomed.file.size)
        return ToolResult(f"The region from ({left}, {top}) to ({right}, {bottom}), {detail}.", (image,))

    async def _find_picture(self, running: RunningTurn, name: str) -> StoredFile | None:
        groups = await self._turns.earlier_pictures(running.turn, _PICTURES_SEARCHED)
        if number := re.fullmatch(r"\[?(?:Image|图片)? ?([0-9]{1,4})\]?", name.strip(), re.IGNORECASE):
            numbered = running.pictures or dict(enumerate(groups[0] if groups else (), 1))
            return record.file if (record := numbered.get(int(number[1]))) else None
        records = [*running.pictures.values(), *(record for group in groups for record in group)]
        return next((each.file for each in records if each.file and each.file.path.name == PurePath(name).name), None)

    async def _send_file(self, running: RunningTurn, asked: SendFile) -> ToolResult:
        if running.output.answer.sends >= SENDS_PER_TURN:
            return _too_many_sends()
        return await self._deliver(running, [await running.output.answer.send_now(asked.path)])

    async def _send_message(self, running: RunningTurn, asked: SendMessage) -> ToolResult:
        if running.output.answer.sends >= SENDS_PER_TURN:
            return _too_many_sends()
        replies, failures = await running.output.answer.say_now(asked.text)
        result = await self._deliver(running, replies)
        return ToolResult("\n".join([result.text, *failures]), is_error=result.is_error)

    async def _deliver(self, running: RunningTurn, replies: list[Reply]) -> ToolResult:
        conversation = running.turn.conversation
        queued = await asyncio.shield(self._delivery.post(conversation.channel, conversation.id, replies))
        async with at_most(_LONGEST_WAIT_FOR_DELIVERY):
            for pending in queued:
                await pending.settled.wait()
        if any(pending.settled.is_set() and pending.error for pending in queued):
            return failure("The chat platform refused it, so it was not delivered.")
        if all(pending.settled.is_set() for pending in queued):
            return ToolResult("Delivered to the chat.")
        return ToolResult("Not delivered yet. It is queued and will be tried until it is; do not send it again.")


def _too_many_sends() -> ToolResult:
    return failure(f"Not sent: a turn may send {SENDS_PER_TURN} times. Put the rest in your answer.")
