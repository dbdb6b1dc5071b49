"""The simulated chat in which `dingbridge demo` plays."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from adapters.dingtalk.simulator.server import Simulator


class DemoChat:
    platform = "DingTalk"

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._chat = simulator.dm("you")
        self.channel_keys = {
            "client_id": simulator.robot.client_id,
            "client_secret": simulator.robot.client_secret,
            "api_url": simulator.url,
            "oapi_url": simulator.url,
            "allow_users": [self._chat.user],
        }

    async def connected(self) -> None:
        await self._simulator.connected()

    async def send_file(self, path: Path) -> None:
        await self._simulator.acked(await self._chat.file(path.name, path))

    async def send(self, text: str, pictures: Sequence[Path] = ()) -> None:
        await (self._chat.rich_text(text, *pictures) if pictures else self._chat.text(text))

    async def next_message(self) -> tuple[str, bool]:
        message = await self._chat.next_message(timeout=None)
        if upload := message.upload:
            return f"[{message.kind}: {message.file_name or upload.name}, {len(upload.data):,} bytes]", False
        return message.text, message.kind == "text"


@asynccontextmanager
async def open_chat() -> AsyncIterator[DemoChat]:
    async with Simulator() as simulator:
        yield DemoChat(simulator)
