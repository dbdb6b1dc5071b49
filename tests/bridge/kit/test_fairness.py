import asyncio

from bridge.kit.fairness import FairSlots


async def test_freed_slots_go_round_the_people_who_wait():
    slots, order = FairSlots(1), []

    async def work(person):
        async with slots.holding(person):
            order.append(person)
            await asyncio.sleep(0)

    await asyncio.gather(*map(work, "aaaabbc"))
    assert "".join(order) == "aabcaba"


async def test_a_cancelled_wait_holds_nothing_even_if_it_was_just_granted():
    slots = FairSlots(1)
    await slots.take("a")
    early, late = (asyncio.create_task(slots.take(person)) for person in "bc")
    await asyncio.sleep(0)
    early.cancel()
    slots.give_back("a")
    late.cancel()
    await asyncio.wait([early, late])
    assert slots.is_free_for("d")
