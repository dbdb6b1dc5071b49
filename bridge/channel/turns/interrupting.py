"""What a person's new words do to the turn that is running for them."""

from bridge.channel.turns.batching import can_merge, has_words, merge
from bridge.channel.turns.control import Phase
from bridge.channel.turns.running import RunningTurn
from bridge.model import Outcome, TurnState
from bridge.settings import ChannelSettings
from bridge.store.records import Turn


def interrupt(
    running: RunningTurn, waiting: list[Turn], settings: ChannelSettings, most_pictures: int, *, steers: bool
) -> list[Turn]:
    """The last of `waiting` takes over if the running turn has no words of its own, or if it is to steer.

    Returns the turns that still wait.
    """
    turn = running.turn
    if not running.control.can_stop or turn.origin != "person" or turn.sender_id != waiting[-1].sender_id:
        return waiting
    merges = (
        turn.state is TurnState.QUEUED
        and all(other.sender_id == turn.sender_id for other in waiting)
        and can_merge([turn, *waiting], settings, most_pictures)
    )
    # While a request is open, the words are more likely about that than the picture's question.
    completes = merges and settings.merge_window > 0 and not has_words(turn) and not running.asks
    if (steers or completes) and merges and running.control.phase < Phase.SENT:
        # The agent has seen nothing yet, so the earlier message and its pictures come along.
        merge(turn, waiting)
        running.control.prepare_again()
        return []
    if completes:
        first, *others = waiting
        first.messages = [*turn.messages, *first.messages]
        merge(first, others)
        running.give_way_to(first)
        return [first]
    if steers:
        running.control.stop(Outcome.STEERED)
    return waiting
