"""What the bridge itself tells an agent ahead of a message: where it is, and what was said before. No I/O."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from bridge.addresses import without_address_lines
from bridge.channel.prompts.wording import as_quotation, label
from bridge.channel.sessions import OpenSession
from bridge.model import Envelope, Language
from bridge.records import PastTurn
from bridge.texts import say

NOTHING_TO_REPORT = "NOTHING_TO_REPORT"
RECAP_TURNS = 20
_RECAP_CHARACTERS = 16_000
_LONGEST_IN_RECAP = 3000


def time_now(timezone: str | None) -> str:
    """In the zone by which schedules run, so that "at nine" means the same to the agent."""
    return datetime.now().astimezone(ZoneInfo(timezone) if timezone else None).strftime("%Y-%m-%d %H:%M %a, UTC%z")


def briefing(envelope: Envelope, platform: str, session: OpenSession, language: Language, now: str) -> str:
    """What a new session is told of where it is."""
    folder, abilities = session.live.workspace, ["phone"]
    if folder:
        abilities += ["private" if session.workspace and session.workspace.is_private else "shared", "markers"]
    if session.has_tools:
        abilities.append("tools")
    place = "briefing.group" if envelope.chat.is_group else "briefing.dm"
    names = {"name": label(envelope.sender.name or envelope.sender.id), "group": label(envelope.chat.title)}
    lines = [
        say(language, place, platform=platform, **names),
        say(language, "briefing.time", time=now),
        *(say(language, f"briefing.{ability}", folder=folder) for ability in abilities),
    ]
    return "\n".join(lines)


def recap(turns: Sequence[PastTurn], language: Language) -> str:
    """The latest questions and answers that fit, the oldest first."""
    kept: list[str] = []
    room = _RECAP_CHARACTERS
    for turn in reversed(turns):
        exchange = "\n".join(_exchange(turn, language))
        if (room := room - len(exchange)) < 0 and kept:
            break
        kept.insert(0, exchange)
    return "\n".join([say(language, "prompt.recap"), *kept]) if kept else ""


def _exchange(turn: PastTurn, language: Language) -> Iterator[str]:
    for message in turn.messages[-5:]:
        envelope = message.envelope
        names = [record.file.path.name for record in message.attachments if record.file]
        files = say(language, "prompt.recap_files", names=", ".join(names[:20])) if names else ""
        yield say(language, "prompt.entry", label=label(envelope.sender.name or envelope.sender.id))
        yield as_quotation(_shortened(f"{without_address_lines(envelope.text)}\n{files}".strip()))
    yield say(language, "prompt.recap_answer" if turn.answer else "prompt.recap_unanswered")
    if turn.answer:
        yield as_quotation(_shortened(turn.answer))


def _shortened(text: str) -> str:
    half = _LONGEST_IN_RECAP // 2
    return text if len(text) <= _LONGEST_IN_RECAP else f"{text[:half]}\n…\n{text[-half:]}"
