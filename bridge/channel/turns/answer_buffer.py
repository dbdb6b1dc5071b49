"""What an agent has produced so far in one turn. No I/O."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

from bridge.agents.events import Text, ToolCall
from bridge.channel.outbox.markers import without_folder, without_markers
from bridge.masking import Secrets
from bridge.model import well_formed
from bridge.records import Step

_STEPS_KEPT = 500
_LONGEST_STEP = 100
# In UTF-8 bytes, so that a Chinese character counts for about as much as it says.
_LONGEST_NARRATION = 320
_STRUCTURE = re.compile(
    r"^\s*(?:```|~~~|#{1,6} |\|.*\||(?:[-*+]|\d+[.)、]) .*\n\s*(?:[-*+]|\d+[.)、]) )"
    r"|\]\(|\[(?:FILE|IMAGE):.+\]|<img |file://",
    re.MULTILINE,
)
_THOUGHT_OPENS = re.compile(r"\s*<think(?:ing)?>")
_THOUGHT_CLOSES = re.compile(r"</think(?:ing)?>\s*")


@dataclass(slots=True)
class _Passage:
    """What the agent wrote between two tool calls, or a message that stands alone. Each message is a list of chunks."""

    at: float
    message_id: str = ""
    stands_alone: bool = False
    messages: list[list[str]] = field(default_factory=lambda: [[]])

    def text(self, *, is_final: bool = False) -> str:
        texts = (_without_thought(well_formed("".join(chunks)), is_final=is_final) for chunks in self.messages)
        return "\n\n".join(filter(None, (text.strip("\n").rstrip() for text in texts)))


def _without_thought(text: str, *, is_final: bool) -> str:
    """A thought that is never closed may hold the answer, so the agent's final words keep it."""
    if not (opening := _THOUGHT_OPENS.match(text)):
        return text
    if closing := _THOUGHT_CLOSES.search(text):
        return text[closing.end() :]
    return text[opening.end() :] if is_final else ""


class AnswerBuffer:
    """The answer is the last passage, and every earlier one with substance. The rest is only stored, as narration.

    `activity` is the title of the tool call under way, and `step` the latest thing that the agent set out to do.
    Text past `longest` characters is cut off. `folder` is the agent's, and is left out of the paths that are shown.
    """

    def __init__(self, longest: int, secrets: Secrets) -> None:
        self.activity = ""
        self.step = ""
        self.length = 0
        self.folder: PurePath | None = None
        self._longest = longest
        self._secrets = secrets
        self._passages: list[_Passage] = []
        self._open: _Passage | None = None
        self._tool_calls: dict[str, Step] = {}
        self._plan_step = ""

    @property
    def is_full(self) -> bool:
        return self.length > self._longest

    @property
    def tool_steps(self) -> list[Step]:
        return list(self._tool_calls.values())[:_STEPS_KEPT]

    def add_text(self, event: Text, at: float) -> None:
        text = event.text[: max(0, self._longest - self.length)]
        self.length += len(event.text)
        if event.stands_alone:
            self._passages.append(_Passage(at, stands_alone=True, messages=[[text]]))
            return
        if not self._open:
            self._passages.append(passage := _Passage(at, event.message_id))
            self._open = passage
        if event.replaces:
            self._open.messages = [[]]
        elif event.message_id and event.message_id != self._open.message_id:
            self._open.message_id = event.message_id
            self._open.messages.append([])
        self._open.messages[-1].append(text)
        self.activity = ""

    def add_tool_call(self, event: ToolCall, at: float) -> None:
        if event.id not in self._tool_calls:
            self._open = None
            self._tool_calls[event.id] = Step(at, "tool", {"title": "", "status": ""})
        data = self._tool_calls[event.id].data
        data["title"] = well_formed(without_folder(self._secrets.mask(event.title), self.folder)[:300]) or data["title"]
        data["status"] = well_formed(event.status[:40]) or data["status"]
        self.activity = "" if data["status"] in ("completed", "failed") else data["title"]
        self._plan_step = data["title"] if event.is_plan else self._plan_step
        self.step = " ".join((self._plan_step or data["title"]).split())[:_LONGEST_STEP] or self.step

    def text_so_far(self) -> str:
        """For a live view: what would be the answer if the turn ended now."""
        answer, _ = self._answer_and_narration(finished=False, keeps_last=True)
        return without_markers(self._secrets.mask_unfinished(answer), self.folder)

    def written(self) -> str:
        """All of it, for a turn that may never get to its end."""
        return self._secrets.mask("\n\n".join(filter(None, (passage.text() for passage in self._passages))))

    def answer(self, *, is_whole: bool = True, was_denied: bool = False) -> tuple[str, list[Step]]:
        """The text for the chat, and the narration to store.

        An agent that ends on a tool call said its last words before it, unless that call was denied. Of a turn that
        is not whole, only what has substance is of use.
        """
        ends_in_words = bool(self._open and self._open.text(is_final=True))
        answer, narration = self._answer_and_narration(
            finished=is_whole, keeps_last=is_whole and (ends_in_words or not was_denied)
        )
        if rest := narration[_STEPS_KEPT:]:
            narration[_STEPS_KEPT:] = [(rest[0][0], "\n\n".join(text for _, text in rest))]
        steps = [Step(at, "narration", {"detail": self._secrets.mask(text)}) for at, text in narration]
        return self._secrets.mask(answer), steps

    def _answer_and_narration(self, *, finished: bool, keeps_last: bool) -> tuple[str, list[tuple[float, str]]]:
        texts = ((each, each.text(is_final=finished and each is self._open)) for each in self._passages)
        passages = [(passage, text) for passage, text in texts if text]
        last = next((passage for passage, _ in reversed(passages) if not passage.stands_alone), None)
        answer, narration = [], []
        for passage, text in passages:
            if passage.stands_alone or (keeps_last and passage is last) or _has_substance(text):
                answer.append(text)
            else:
                narration.append((passage.at, text))
        return "\n\n".join(answer), narration


def _has_substance(text: str) -> bool:
    return len(text) > _LONGEST_NARRATION or len(text.encode()) > _LONGEST_NARRATION or bool(_STRUCTURE.search(text))
