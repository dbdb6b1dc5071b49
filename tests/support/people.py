"""A person's whole exchange with a running bridge, for tests that take turns on a shared one."""

import hashlib
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

_numbers = itertools.count(1)
_ADDRESS_LINE = re.compile(r"^(\[(?:Image|File|Audio|Video) \d+\]) ((?:/|https?://).+)$", re.MULTILINE)


def digests(*contents):
    return [hashlib.sha256(content).hexdigest() for content in contents]


@dataclass(frozen=True)
class Exchange:
    """What the agent got, and the notices that the chat got before the answer."""

    prompt: dict
    notices: list[str]

    @property
    def text(self):
        return self.prompt["text"]

    @property
    def images(self):
        return [image["sha256"] for image in self.prompt["images"]]

    @property
    def mime_types(self):
        return [image["mime_type"] for image in self.prompt["images"]]

    @property
    def addresses(self):
        return dict(_ADDRESS_LINE.findall(self.text))

    @property
    def words(self):
        """The text without its address lines."""
        return _ADDRESS_LINE.sub("", self.text).strip()

    def copy_of(self, marker):
        return Path(self.addresses[marker])


class Person:
    """Someone the bridge has not met, in a chat where nothing else is going on."""

    def __init__(self, bridge, *, in_group=False, robot=None):
        dingtalk, user = bridge.dingtalk, f"person{next(_numbers)}"
        self.chat = dingtalk.group(user=user, robot=robot) if in_group else dingtalk.dm(user, robot=robot)
        self._agent = bridge.agent
        self._prompts_seen = len(bridge.agent.prompts)

    @property
    def unseen_prompts(self):
        return self._agent.prompts[self._prompts_seen :]

    async def answered(self):
        """Waits for the next answer, which must have come from exactly one prompt."""
        notices = []
        while (message := await self.chat.next_message()).kind != "markdown":
            notices.append(message.text)
        [prompt] = self.unseen_prompts
        self._prompts_seen += 1
        return Exchange(prompt, notices)

    async def told(self):
        """Waits for a notice that no prompt led to."""
        message = await self.chat.next_message()
        assert (message.kind, self.unseen_prompts) == ("text", [])
        return message.text
