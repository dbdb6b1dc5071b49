"""The channel in which the console's operator talks to an agent."""

import asyncio
from collections.abc import AsyncGenerator

from adapters.web.settings import WebSettings
from bridge.channel.base import ChannelBase
from bridge.model import Attachment, AttachmentError, Problem, Reply
from bridge.settings import MIB


class WebChannel(ChannelBase[WebSettings]):
    """The console hands messages to the host and reads replies from the store, so there is no connection to keep."""

    settings_model = WebSettings
    platform = "a web chat"

    def wants_progress_lines(self) -> bool:
        return False

    async def connect(self) -> None:
        return

    async def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes, None]:
        """The file is on disk already. Its source is `{"path"}`, relative to the state folder."""
        if "path" not in attachment.source:
            raise AttachmentError(Problem.NOT_FOUND)
        path = self.host.state_dir / attachment.source["path"]
        try:
            with await asyncio.to_thread(path.open, "rb") as file:
                while piece := await asyncio.to_thread(file.read, MIB):
                    yield piece
        except FileNotFoundError:
            raise AttachmentError(Problem.NOT_FOUND) from None

    async def send(self, reply: Reply) -> str:
        return ""

    async def close(self) -> None:
        return
