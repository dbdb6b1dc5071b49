"""The channel in which the console's operator talks to an agent."""

import asyncio
from collections.abc import AsyncGenerator

from adapters.web.files import find_file
from adapters.web.settings import WebSettings
from adapters.web.uploads import NamedFile
from bridge.channel.base import ChannelBase
from bridge.model import Attachment, AttachmentError, Problem, Reply
from bridge.settings import MIB


def attachment_for(conversation_id: int, named: NamedFile) -> Attachment:
    source = {"conversation": str(conversation_id), "file": named.id}
    return Attachment("image" if named.file.is_picture else "file", source, named.name)


class WebChannel(ChannelBase[WebSettings]):
    """The console hands messages to the host and reads replies from the store, so there is no connection to keep."""

    settings_model = WebSettings

    async def connect(self) -> None:
        return

    async def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes, None]:
        named = await find_file(self.host, int(attachment.source["conversation"]), attachment.source["file"])
        if not named:
            raise AttachmentError(Problem.NOT_FOUND)
        try:
            with await asyncio.to_thread(named.file.path.open, "rb") as file:
                while piece := await asyncio.to_thread(file.read, MIB):
                    yield piece
        except FileNotFoundError:
            raise AttachmentError(Problem.NOT_FOUND) from None

    async def send(self, reply: Reply) -> str:
        return ""

    async def close(self) -> None:
        return
