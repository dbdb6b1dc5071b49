"""Ending a turn's work early, when that crosses with the work's own end."""

import asyncio

from bridge.channel.turns.control import TurnControl


async def test_words_that_join_a_turn_just_as_its_preparation_fails_are_still_prepared():
    control, tries = TurnControl(lambda: 60), []

    async def work():
        tries.append(None)
        if len(tries) == 1:
            asyncio.get_running_loop().call_soon(control.prepare_again)
            raise ValueError("the picture alone is of no use")
        return "sent"

    assert await control.run(work) == "sent"
