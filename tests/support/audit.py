"""Follows each message of the chaos test to what the agent recorded and what its chat shows."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from adapters.dingtalk.simulator import Chat, File, Push
from bridge.store.trace import trace
from bridge.texts import say
from tests.support.people import digests

_BURST_SECONDS = 30
_TAG = re.compile(r"note(\d+)x")
_REFERENCE = re.compile(r"\(ref\. (T\d+)\)")
_PICTURE_LINE = re.compile(r"^\[Image (\d+)\] (/.+|Not available: .+)$", re.MULTILINE)
_MISSING_LINE = re.compile(r"^\[Image \d+\] .+$", re.MULTILINE)


@dataclass(eq=False)
class Note:
    """A message, which the agent answers with its tag."""

    number: int
    chat: Chat
    directives: str
    pictures: list[File]
    push: Push | None = None

    @property
    def words(self):
        return f"{self.directives}<<say note{self.number}x >>"

    @property
    def conversation(self):
        return self.chat.id, self.chat.user


def _numbers_in(text):
    return [int(number) for number in _TAG.findall(text)]


class Audit:
    """Each check returns what is wrong. `notes` are in the order sent, and numbered from 0."""

    def __init__(self, bridge, notes, prompts):
        chats = {note.chat.id for note in notes}
        self._notes = notes
        # Schedules and hooks have chats, and an audit, of their own.
        self._messages = [each for each in bridge.dingtalk.messages if each.chat_id in chats or "note" in each.text]
        self._prompts = sorted(prompts, key=lambda prompt: prompt["at"])
        self.answered, self.told, self.declined, self.pictures = set(), set(), set(), Counter()
        self._endings, self._reported = [], set()
        bridge.read_state(self._sort_replies)

    def _sort_replies(self, db):
        """An answer names its messages. A notice has a reference, which is looked up as an operator would."""
        by_id = {note.push.message_id: note.number for note in self._notes}
        for message in self._messages:
            if message.kind == "markdown":
                self.answered.update(numbers := _numbers_in(message.text))
            elif reference := _REFERENCE.search(message.text):
                timeline = trace(db, reference[1])["timeline"]
                numbers = [by_id[each["message_id"]] for each in timeline if each["event"] == "message.received"]
                if "did not reach the agent" in message.text:  # The turn goes on without them.
                    bare = message.text.replace(f" {reference[0]}", "").replace(say("en", "missing.send_again"), "")
                    missing = _MISSING_LINE.findall(bare)
                    self._reported.update(product([message.chat_id], numbers, missing))
                    continue
                self.told.update(numbers)
            else:
                continue
            self._endings += [(number, message) for number in numbers]
        self._find_declined(db)

    def _find_declined(self, db):
        """The notice of a full queue has no reference, so the trace must show it sent. One notice serves a burst."""
        declined, told_at = {}, defaultdict(list)
        for note in (self._notes[number] for number in self.without_an_ending()):
            if (found := trace(db, note.push.message_id)) and found["state"] == "declined":
                declined[note] = found["timeline"][0]["at"]
                if found["timeline"][-1]["event"] == "reply.sent":
                    told_at[note.conversation].append(declined[note])
        for note, at in declined.items():
            if any(0 <= at - told < _BURST_SECONDS for told in told_at[note.conversation]):
                self.declined.add(note.number)

    def without_an_ending(self):
        return sorted(set(range(len(self._notes))) - self.answered - self.told - self.declined)

    def with_two_endings(self):
        """The same one may be delivered again, with or without a mention before it."""
        texts = {(number, message.text.split()[-1]) for number, message in self._endings}
        return _repeated(number for number, *_ in texts)

    def ended_for_someone_else(self):
        def is_theirs(chat, message):
            return message.chat_id == chat.id and message.mentions in ((), (chat.user,))

        return [number for number, message in self._endings if not is_theirs(self._notes[number].chat, message)]

    def run_twice(self):
        return _repeated(self._prompted())

    def run_out_of_order(self, but=()):
        return self._overtaken(number for number in self._prompted() if number not in but)

    def ended_out_of_order(self):
        return self._overtaken(dict.fromkeys(number for number, _ in self._endings))

    def unanswered_among(self, prompts):
        return sorted({number for prompt in prompts for number in _numbers_in(prompt["text"])} - self.answered)

    def _prompted(self):
        return [number for prompt in self._prompts for number in _numbers_in(prompt["text"])]

    def _overtaken(self, numbers):
        latest, overtaken = defaultdict(int), []
        for number in numbers:
            conversation = self._notes[number].conversation
            if number < latest[conversation]:
                overtaken.append(number)
            latest[conversation] = max(number, latest[conversation])
        return overtaken

    def with_a_picture_unaccounted_for(self):
        """Each is in its place, as a block and as a copy, or else both the agent and the sender are told."""
        wrong = []
        for prompt in self._prompts:
            notes = [self._notes[number] for number in _numbers_in(prompt["text"])]
            lines = dict(_PICTURE_LINE.findall(prompt["text"]))
            blocks = [image["sha256"] for image in prompt["images"]]
            legend = prompt["text"].partition("The attached picture blocks")[2].partition("\n\n")[0]
            pictures = [(note, file) for note in notes for file in note.pictures]
            for place, (note, file) in enumerate(pictures, 1):
                line = lines.get(str(place), "")
                if line.startswith("/") and legend:  # Too many for a block each, so some share a sheet.
                    outcome = "intact"
                    is_right = f"[Image {place}]" in legend and Path(line).read_bytes() == file.data
                elif line.startswith("/"):
                    outcome = "intact"
                    is_right = digests(file.data) == blocks[:1] and Path(line).read_bytes() == file.data
                    del blocks[:1]
                else:
                    outcome = "reported"
                    notice = f"[Image {place}] {line.removeprefix('Not available: ')}"
                    is_right = (note.chat.id, note.number, notice) in self._reported
                self.pictures[outcome] += 1
                if not is_right:
                    wrong.append(note.number)
        return wrong


def _repeated(numbers):
    return sorted(number for number, count in Counter(numbers).items() if count > 1)
