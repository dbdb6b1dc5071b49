"""Removing the robot's mention from a group message.

The mention is plain text, the name may hold spaces, and WeCom never says what it is. But every group message mentions
the robot, so the name is what messages with a single "@" have in common after it. A mention left in is harmless and a
lost word is not, so it stays wherever there is doubt.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from bridge.kit.notes import BatchedNote, BestEffortNotes
from bridge.model import Envelope

_MOST_WORDS = 4
_LONGEST_NAME = 64
_AFTER_AT = re.compile(rf"[@＠](?=([^\n/／]{{0,{_LONGEST_NAME}}}))")
_NAME_LIKE = re.compile(r"[A-Z0-9][A-Za-z0-9.-]*|.{0,4}(?:助手|助理|机器人)")
# Taken for part of the name, it would turn "do not approve" into "approve".
_NEGATION = re.compile(r"(?i)no|not|never|dont|.*n['’]t|[不别勿].*")
_DECISION = re.compile(r"(?i)(?:同意|拒绝|approve|deny)[\d\s.。!！]*")
_CHOICES = re.compile(r"[\d\s,，、]+")


class RobotName:
    def __init__(self, notes: BestEffortNotes, is_command: Callable[[Envelope], bool]) -> None:
        self._is_command = is_command
        self._known: list[str] = []
        self._previous: list[str] = []
        self.note = BatchedNote(notes, "robot_name", lambda: self._known)

    async def load(self) -> None:
        self._known = await self.note.load() or []

    def without_mention(self, envelope: Envelope) -> Envelope:
        mentions = _AFTER_AT.findall("\n".join(part for part in envelope.parts if isinstance(part, str)))
        if not envelope.chat.is_group or not mentions:
            return envelope
        guess: list[str] = []
        if len(mentions) == 1 and (words := mentions[0].split()[:_MOST_WORDS]):
            self._learn([words[0], *takewhile(lambda word: not _NEGATION.fullmatch(word), words[1:])])
            guess = [words[0], *takewhile(_NAME_LIKE.fullmatch, self._previous[1:])]
        # What messages have in common may be more than the name, such as a "please".
        longest = self._known or guess
        lengths = range(1, len(longest) + 1)
        # After a command, the end of the name would pass for an argument.
        for length in lengths if envelope.text.startswith(("@", "＠")) else reversed(lengths):
            bare = _without(envelope, longest[:length])
            is_choice = _CHOICES.fullmatch(bare.text) and all(map(_NAME_LIKE.fullmatch, longest[1:length]))
            if len(self._known) == 1 or is_choice or _DECISION.fullmatch(bare.text) or self._is_command(bare):
                return bare
        return envelope

    def _learn(self, words: list[str]) -> None:
        """Messages with nothing in common mean that the robot has been renamed."""
        known = _shared(self._known, words)
        if not known and words != self._previous:
            known = _shared(self._previous, words)
        self._previous = words
        if known != self._known:
            self._known = known
            self.note.save_within(0)


def _shared(one: list[str], other: list[str]) -> list[str]:
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


def _without(envelope: Envelope, name: list[str]) -> Envelope:
    mention = re.compile("[@＠]" + r"\s+".join(map(re.escape, name)) + r"(?:\s|\Z|(?=[/／]))")
    for index, part in enumerate(envelope.parts):
        if isinstance(part, str) and mention.search(part):
            rest = filter(None, [mention.sub("", part, count=1)])
            return replace(envelope, parts=(*envelope.parts[:index], *rest, *envelope.parts[index + 1 :]))
    return envelope
