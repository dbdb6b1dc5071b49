"""What an agent has produced so far in one turn. No I/O."""

from bridge.agents.events import ImageOutput, Text, ToolCall
from bridge.channel.outbox.answers import FILES_PER_ANSWER
from bridge.channel.outbox.markers import take_markers
from bridge.masking import Secrets
from bridge.model import well_formed
from bridge.records import Step

_TOOL_CALLS_KEPT = 500


class AnswerBuffer:
    """Text before a tool call is narration, and the text after the last one is the answer.

    `activity` is the title of the tool call under way. Text past `longest` characters is cut off.
    """

    def __init__(self, longest: int, secrets: Secrets) -> None:
        self.activity = ""
        self._longest = longest
        self._secrets = secrets
        self._chunks: list[str] = []
        self._length = 0
        self._narration: list[str] = []
        self._narrated_files: list[str] = []
        self._images: list[ImageOutput] = []
        self._tool_calls: dict[str, Step] = {}

    @property
    def is_full(self) -> bool:
        return self._length > self._longest

    @property
    def tool_steps(self) -> list[Step]:
        return list(self._tool_calls.values())[:_TOOL_CALLS_KEPT]

    def add_text(self, event: Text) -> None:
        if event.replaces:
            self._chunks, self._length = [], 0
        self._chunks.append(event.text[: self._longest - self._length])
        self._length += len(event.text)
        self.activity = ""

    def add_image(self, event: ImageOutput) -> None:
        if len(self._images) <= FILES_PER_ANSWER:  # One more than can be sent, so that the chat hears of the limit.
            self._images.append(event)

    def add_tool_call(self, event: ToolCall, at: float) -> None:
        if event.id not in self._tool_calls:
            if any(chunk.strip() for chunk in self._chunks):
                self._narration = self._chunks
                # The words were narration, but a file named among them is still meant for the chat.
                self._narrated_files += take_markers(well_formed("".join(self._chunks)))[1]
            self._chunks, self._length = [], 0
            self._tool_calls[event.id] = Step(at, "tool", {"title": "", "status": ""})
        data = self._tool_calls[event.id].data
        data["title"] = well_formed(self._secrets.mask(event.title)[:300]) or data["title"]
        data["status"] = well_formed(event.status[:40]) or data["status"]
        self.activity = "" if data["status"] in ("completed", "failed") else data["title"]

    def text_so_far(self) -> str:
        text = self._secrets.mask_unfinished(well_formed("".join(self._chunks or self._narration)))
        return take_markers(text, unfinished=True)[0]

    def answer(self, *, was_denied: bool) -> tuple[str, list[str | ImageOutput]]:
        """The final text and its files. An agent that ends on a tool call said its last words before that call."""
        message = "".join(self._chunks)
        message = message if message.strip() or was_denied else "".join(self._narration)
        text, paths = take_markers(self._secrets.mask(well_formed(message)))
        return text, [*dict.fromkeys([*self._narrated_files, *paths]), *self._images]

    def drop_images(self) -> None:
        """An adapter may hold the turn long after its end, and pictures are large."""
        self._images = []

    def __len__(self) -> int:
        return self._length
