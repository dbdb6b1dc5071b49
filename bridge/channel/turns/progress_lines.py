"""The short lines that tell a person that a long turn is still alive."""

import asyncio
import itertools
import time
from collections.abc import Callable

from bridge.channel.registries import Channel
from bridge.channel.turns.output import TurnOutput
from bridge.channel.turns.recorder import TurnRecorder
from bridge.kit.backoff import Backoff
from bridge.store.records import Turn

_LONGEST_PAUSE = 3600


async def send_progress_lines(
    turn: Turn, channel: Channel, output: TurnOutput, recorder: TurnRecorder, is_asking: Callable[[], bool]
) -> None:
    """Ever more rarely, until cancelled."""
    if not (first := channel.settings.progress_after):
        return
    pauses, began = Backoff(first, max(first, _LONGEST_PAUSE), factor=2.5), time.monotonic()
    for count in itertools.count(1):
        await asyncio.sleep(pauses.after(count))
        if not is_asking() and channel.wants_progress_lines():
            step, minutes = output.buffer.step, max(1, round((time.monotonic() - began) / 60))
            await recorder.tell(turn, "progress.step" if step else "progress.plain", minutes=minutes, step=step)
