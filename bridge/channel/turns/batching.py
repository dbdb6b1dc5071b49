"""Which waiting messages make up the next turn."""

from collections.abc import Sequence

import structlog

from bridge.channel.turns.recorder import log_fields
from bridge.model import turn_reference
from bridge.settings import ChannelSettings
from bridge.store.records import Turn

log = structlog.get_logger()


def next_batch(
    waiting: Sequence[Turn], settings: ChannelSettings, most_pictures: int, now: float
) -> list[Turn] | float:
    """The turns to run as one, or the time until which a message without words waits for its question.

    Only one sender's messages merge, since that person is the one who approves what the turn does.
    """
    batch, passes_another_sender = [waiting[0]], False
    for turn in waiting[1:]:
        last = batch[-1]
        if turn.sender_id != last.sender_id:
            passes_another_sender = True
            continue
        completes = not has_words(last) and turn.waiting_since - last.waiting_since <= settings.merge_window
        collects = settings.busy != "followup" and not passes_another_sender
        if not (completes or collects) or not can_merge([*batch, turn], settings, most_pictures):
            return batch
        batch.append(turn)
    until = batch[-1].waiting_since + settings.merge_window
    if has_words(batch[-1]) or batch[-1].alone or until <= now:
        return batch
    while batch and not has_words(batch[-1]):
        batch.pop()
    return batch or min(until, now + settings.merge_window)


def has_words(turn: Turn) -> bool:
    return bool(turn.asked_by.envelope.text)


def can_merge(turns: Sequence[Turn], settings: ChannelSettings, most_pictures: int) -> bool:
    pictures = sum(record.kind == "image" for turn in turns for record in turn.attachments)
    return (
        pictures <= most_pictures
        and len({(turn.agent, turn.conversation.is_planning) for turn in turns}) == 1
        and not any(turn.alone or turn.origin != "person" for turn in turns)
        and not any(turn.messages[0].envelope.starts_with_command(settings.agent_commands) for turn in turns)
    )


def merge(into: Turn, others: Sequence[Turn]) -> None:
    """Messages go in the order that they were written, which is not always the order that they came in."""
    for other in others:
        log.info("turn.merged", **log_fields(other), into=turn_reference(into.id))
    if others:
        into.absorbed += [turn.id for turn in others]
        into.asked_by = others[-1].asked_by
        messages = [*into.messages, *(message for turn in others for message in turn.messages)]
        into.messages = sorted(messages, key=lambda message: message.envelope.created_at or message.received_at)
