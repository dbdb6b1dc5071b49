"""Removing the robot's mention, and listing those of other people.

No field gives the robot's name, and the sender's words may follow it with no space. A mention left in is harmless
and a lost word is not, so whatever could be either stays. Once a message has shown the name, there is no such doubt.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from adapters.dingtalk.parsing.bodies import body_of, rich_items, words_of
from adapters.dingtalk.parsing.values import Fields, as_fields, as_list, first_text, type_of
from bridge.model import Envelope

_SPACE = r"[ \u00a0\u2005\u3000]"
_LATIN_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}"
_HAN = r"[\u4e00-\u9fff]"
_ROLE = "(?:助手|助理|机器人|機器人)"
# Only what is too short to be a name and then words, as "小钉写个机器人" is.
_CHINESE_NAME = rf"(?:(?:[A-Za-z0-9_-]{{0,8}}|{_HAN}{{1,2}}){_ROLE}|{_HAN}{{2}})"
_WHOLE_ITEM = re.compile(rf"@[^\s@,，。?？!！:：/／]{{1,24}}{_SPACE}?")
_AT = r"(?<![A-Za-z0-9_.@/-])@(?=\S)"
_AFTER_NAME = rf"[,，:：]?{_SPACE}?"
_SHORT_MENTION = rf"{_AT}{_CHINESE_NAME}(?=\s|\Z){_AFTER_NAME}"
_BEFORE_COMMAND = re.compile(rf"\A\s*@(?:[^\s@/／]{{1,40}}\s+|{_CHINESE_NAME}|{_LATIN_NAME})(?=[/／])")
_BEFORE_DECISION = re.compile(rf"\A\s*@(?:{_CHINESE_NAME}|{_LATIN_NAME})\s*(?=(?:同意|拒绝)[\s\d。.!！]*\Z)")


def robot_name_in(data: str) -> str:
    """The robot's name, if this callback's only mention stands apart from the words. Otherwise nothing."""
    message = as_fields(data)
    texts = _texts_of(rich_items(body_of(message)))
    apart = _standing_apart(texts)
    mentions_robot = first_text(message, "conversationType") == "2" and _mentions_only_robot(message)
    return texts[apart[0]][1:].rstrip() if apart and mentions_robot and "".join(texts).count("@") == 1 else ""


def others_mentioned(message: Fields, items: list[Fields]) -> tuple[str, ...]:
    """By name where the message gives one, and otherwise by the id that they have as senders."""
    robot, users = first_text(message, "chatbotUserId"), as_list(message.get("atUsers"))
    if first_text(message, "conversationType") == "2" and _mentions_only_robot(message):
        return ()
    names = {first_text(item, "atUserId"): first_text(item, "atName") for item in items if type_of(item) == "at"}
    people = []
    for user in map(as_fields, users):
        ids = [each for key in ("staffId", "dingtalkId") if (each := first_text(user, key))]
        if ids and robot not in ids:
            people.append(next((name for each in ids if (name := names.get(each))), ids[0]))
    return tuple(dict.fromkeys(people))


def text_without_mention(text: str, *, in_group: bool) -> str:
    """DingTalk takes the mention out of plain text and leaves a space."""
    return text.removeprefix(" ") if in_group or not text.startswith("  ") else text


def command_without_mention(envelope: Envelope, message: Fields, is_command: Callable[[Envelope], bool]) -> Envelope:
    """Before a known command, any word is taken for the name. Before "/tmp", it may end in the sender's words."""
    match envelope.parts:
        case (str(words),) if envelope.chat.is_group and _mentions_only_robot(message):
            if name := _BEFORE_DECISION.match(words):
                return replace(envelope, parts=(words[name.end() :],))
            bare = replace(envelope, parts=(_BEFORE_COMMAND.sub("", words),))
            return bare if is_command(bare) else envelope
    return envelope


def items_without_mention(items: list[Fields], message: Fields, robot_name: str) -> list[Fields]:
    """Rich text keeps its mentions, as items of their own or within the words."""
    robot = first_text(message, "chatbotUserId")
    only_robot = _mentions_only_robot(message)
    texts = _texts_of(items)
    structured = {index: first_text(item, "atUserId") for index, item in enumerate(items) if type_of(item) == "at"}
    ours = [index for index, user in structured.items() if user and user == robot]
    if not ours and only_robot and len(structured) == 1:
        ours = list(structured)
    edits = dict.fromkeys(ours, "")
    apart = _standing_apart(texts)
    edits.update((index, f"{texts[index].rstrip()} ") for index in apart if not texts[index + 1][0].isspace())
    if not ours and only_robot:
        edits.update({apart[0]: ""} if apart else _within_words(texts, robot_name))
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


def _texts_of(items: list[Fields]) -> list[str]:
    return [words_of(item) if type_of(item) in ("", "text") else "" for item in items]


def _standing_apart(texts: list[str]) -> list[int]:
    """The client cuts a line into items at a mention, so an item that the line goes on from is a whole name."""
    return [
        index
        for index, (text, following) in enumerate(pairwise(texts))
        if _WHOLE_ITEM.fullmatch(text) and following[:1] not in ("", "\r", "\n")
    ]


def _within_words(texts: list[str], robot_name: str) -> dict[int, str]:
    """The item that holds the mention, without it. Nothing changes unless exactly one place can be the mention."""
    known = f"@{re.escape(robot_name)}"
    candidate, mention = (known, known + _AFTER_NAME) if robot_name else (_AT, _SHORT_MENTION)
    places = [index for index, text in enumerate(texts) for _ in re.finditer(candidate, text)]
    if len(places) != 1 or not re.search(mention, text := texts[places[0]]):
        return {}
    return {places[0]: re.sub(mention, "", text)}
