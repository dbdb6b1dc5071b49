"""Plays the person in the chat: sends the message, follows the turn, and keeps the bridge up for the console."""

import asyncio
import json
import re
import signal
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bridge.app.demo.chat import SimulatedChat
from bridge.app.demo.keyboard import Keyboard
from bridge.app.demo.process import CHANNEL, BridgeProcess, DemoError
from bridge.app.demo.samples import draw_samples
from bridge.app.demo.screen import show, show_event
from bridge.app.plugins import plugins
from bridge.model import Json
from bridge.workspaces.checks import problem

_PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".heif"}
_DEFAULT_TEXT = "What do you see?"


def run(files: Sequence[Path], text: str, agent: Sequence[str], *, sandbox: bool, stay: bool) -> bool:
    """Whether the answer came back."""
    if sandbox and (found := asyncio.run(problem())):
        show("demo", f"Stopped: {found.summary}. {found.fix} To run your agent without one, add --no-sandbox.")
        return False
    with tempfile.TemporaryDirectory(prefix="dingbridge-") as scratch:
        folder = Path(scratch)
        files = files or draw_samples(folder)
        return asyncio.run(_run(folder, files, text.strip() or _DEFAULT_TEXT, agent, sandbox, stay))


async def _run(folder: Path, files: Sequence[Path], text: str, agent: Sequence[str], sandbox: bool, stay: bool) -> bool:
    channel_type, point = next(iter(plugins("demo").items()))
    async with point.load()() as chat:
        demo = Demo(chat, BridgeProcess(folder, {"type": channel_type, **chat.channel_keys}, agent, sandbox=sandbox))
        playing = asyncio.create_task(demo.play(files, text, stay=stay))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, playing.cancel)
        tasks = [
            playing,
            *map(asyncio.create_task, (demo.bridge.run(demo.on_event), demo.show_chat(), demo.relay_typing())),
        ]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        for result in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(result, DemoError):
                show("demo", f"Stopped: {result}.")
                return False
            if isinstance(result, Exception):
                raise result
        return demo.answered


class Demo:
    def __init__(self, chat: SimulatedChat, bridge: BridgeProcess) -> None:
        self._chat = chat
        self._first_events: defaultdict[str, asyncio.Future[Json]] = defaultdict(asyncio.Future)
        self._keyboard = Keyboard()
        self.bridge = bridge
        self.answered = False

    def on_event(self, event: Json) -> None:
        if event.get("channel", CHANNEL) == CHANNEL:
            show_event(event)
            if not (first := self._first_events[event["event"]]).done():
                first.set_result(event)

    async def _logged(self, name: str) -> Json:
        """The bridge's own time-outs bound this wait."""
        return await self._first_events[name]

    async def play(self, files: Sequence[Path], text: str, *, stay: bool) -> None:
        show("demo", f"A simulated {self._chat.platform}, the real bridge and an agent, all on this machine.")
        await self._logged("bridge.ready")
        try:
            await self._chat.connected()
        except TimeoutError:
            raise DemoError("the bridge did not connect to the simulator") from None
        await self._send(files, text)
        self.answered = await self._was_answered((await self._logged("turn.ended"))["turn"])
        show("demo", "The answer came back." if self.answered else "No answer came back.")
        if stay:
            link = await self.bridge.ask("console")
            show("demo", f"See it in the web console, and paste pictures of your own:\n{link}")
            show("demo", "Type here to go on chatting. Ctrl-C ends the demo and removes its files.")
            await asyncio.Event().wait()

    async def _send(self, files: Sequence[Path], text: str) -> None:
        """Pictures go in one message with the words, and any other file in a message of its own."""
        pictures = [path for path in files if path.suffix.lower() in _PICTURE_SUFFIXES]
        for path in files:
            if path not in pictures:
                show("you", f"[{path.name}]")
                await self._chat.send_file(path)
        show("you", " ".join([text, *(f"[{path.name}]" for path in pictures)]))
        await self._chat.send(text, pictures)

    async def _was_answered(self, turn: str) -> bool:
        """Waits until all of the turn's replies have left the outbox."""
        while True:
            timeline = json.loads(await self.bridge.ask("trace", turn, "--json"))["timeline"]
            if all(step["event"] != "reply.pending" for step in timeline):
                return any(step["event"] == "reply.sent" and step["kind"] != "notice" for step in timeline)

    async def show_chat(self) -> None:
        while True:
            text, is_notice = await self._chat.next_message()
            show("robot", text)
            denials = re.findall(r"/deny \d+", text) if is_notice else []
            if denials and self._keyboard.is_present:
                show("demo", "Type your reply and press Enter.")
            elif denials:
                show("demo", "There is no terminal to ask, so the request is denied.")
                show("you", denials[-1])
                await self._chat.send(denials[-1])

    async def relay_typing(self) -> None:
        async for line in self._keyboard.lines():
            await self._chat.send(line)
