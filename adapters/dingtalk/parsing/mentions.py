"""Removing the robot's mention.

No field gives the robot's name, and the sender's words may follow it with no space. A mention left in is harmless
and a lost word is not, so whatever could be either stays.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from adapters.dingtalk.parsing.bodies import words_of
from adapters.dingtalk.parsing.values import Fields, as_list, first_text, type_of
from bridge.channel.command_line import is_agent_command, parse_command
from bridge.model import Envelope

_SPACE = r"[ \u00a0\u2005\u3000]"
_LATIN_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}"
_HAN = r"[\u4e00-\u9fff]"
_ROLE = "(?:助手|助理|机器人|機器人)"
# Only what is too short to be a name and then words, as "小钉写个机器人" is.
_CHINESE_NAME = rf"(?:(?:[A-Za-z0-9_-]{{0,8}}|{_HAN}{{1,2}}){_ROLE}|{_HAN}{{2}})"
_WHOLE_ITEM = re.compile(rf"@[^\s@,，。?？!！:：/／]{{1,24}}{_SPACE}?")
_AT = r"(?<![A-Za-z0-9_.@/-])@(?=\S)"
_MENTION = re.compile(rf"{_AT}(?:{_CHINESE_NAME}(?=\s|\Z)|{_LATIN_NAME}(?=[\s,:]|[^\x00-\x7f]|\Z))[,，:：]?{_SPACE}?")
_NAME_BEFORE_SLASH = re.compile(rf"\A@(?:{_CHINESE_NAME}|{_LATIN_NAME})\s+(?=[/／])")
_BEFORE_COMMAND = re.compile(rf"\A\s*@(?:[^\s@/／]{{1,40}}\s+|{_CHINESE_NAME}|{_LATIN_NAME})(?=[/／])")


def text_without_mention(text: str, message: Fields, *, in_group: bool) -> str:
    """DingTalk takes the mention out of plain text and leaves a space, though it has stayed before a command."""
    if in_group and _mentions_only_robot(message):
        text = _NAME_BEFORE_SLASH.sub("", text)
    return text.removeprefix(" ") if in_group or not text.startswith("  ") else text


def command_without_mention(envelope: Envelope, message: Fields, agent_commands: Sequence[str]) -> Envelope:
    """Before a known command, any word is taken for the name. Before "/tmp", it may end in the sender's words."""
    match envelope.parts:
        case (str(words),) if envelope.chat.is_group and _mentions_only_robot(message):
            bare = replace(envelope, parts=(_BEFORE_COMMAND.sub("", words),))
            return bare if parse_command(bare) or is_agent_command(bare, agent_commands) else envelope
    return envelope


def items_without_mention(items: list[Fields], message: Fields) -> list[Fields]:
    """Rich text keeps its mentions, as items of their own or within the words."""
    robot = first_text(message, "chatbotUserId")
    only_robot = _mentions_only_robot(message)
    texts = [words_of(item) if type_of(item) in ("", "text") else "" for item in items]
    structured = {index: first_text(item, "atUserId") for index, item in enumerate(items) if type_of(item) == "at"}
    ours = [index for index, user in structured.items() if user and user == robot]
    if not ours and only_robot and len(structured) == 1:
        ours = list(structured)
    edits = dict.fromkeys(ours, "")
    # The client cuts a line into items at a mention, which shows where the name ends.
    apart = [
        index for index, text in enumerate(texts[:-1]) if _WHOLE_ITEM.fullmatch(text) and _goes_on(texts[index + 1])
    ]
    edits.update((index, f"{texts[index].rstrip()} ") for index in apart if not texts[index + 1][0].isspace())
    if not ours and only_robot:
        edits.update({apart[0]: ""} if apart else _within_words(texts))
    for index in [index for index, text in edits.items() if not text and index + 1 < len(texts)]:
        before, after = texts[index - 1] if index else "", texts[index + 1]
        if before and not before[-1].isspace():
            edits[index] = " " if after[:1].strip() else ""
        elif after.startswith(" "):
            edits[index + 1] = after[1:]
    return [{"text": edits[index]} if index in edits else item for index, item in enumerate(items)]


def _mentions_only_robot(message: Fields) -> bool:
    """A group message reaches the robot only by mentioning it, so a single mention is the robot's."""
    return len(as_list(message.get("atUsers"))) <= 1 and message.get("isInAtList") is not False


def _goes_on(text: str) -> bool:
    return bool(text) and text[0] not in "\r\n"


def _within_words(texts: list[str]) -> dict[int, str]:
    """Of several things that look like a mention, only an item of its own or the first words are taken for it."""
    found = [(index, match) for index, text in enumerate(texts) for match in _MENTION.finditer(text)]
    # The robot's name may be one whose end cannot be told, and then the only match is the sender's word.
    if sum(len(re.findall(_AT, text)) for text in texts) > 1:
        start = next(index for index, text in enumerate(texts) if text.strip())
        indent = len(texts[start]) - len(texts[start].lstrip())
        whole = [(index, match) for index, match in found if match.span() == (0, len(texts[index]))]
        first = [(index, match) for index, match in found if (index, match.start()) == (start, indent)]
        found = whole if whole or any(map(_WHOLE_ITEM.fullmatch, texts)) else first
    return {index: texts[index][: match.start()] + texts[index][match.end() :] for index, match in found[:1]}
