"""The messages of the chaos tests, and sending them while something goes wrong."""

import asyncio
from contextlib import suppress

from adapters.dingtalk.simulator.journal import PATIENCE
from tests.support.audit import Note
from tests.support.pictures import noise
from tests.support.soak import SEED

DMS, GROUPS = 40, 10
REDELIVER_AFTER = 0.4


def write_notes(dingtalk, random, count, rounds):
    """People write in bursts. Some turns last until their round is over, so that a disturbance finds them running."""
    chats = [dingtalk.dm(f"user{number}") for number in range(DMS)]
    chats += [dingtalk.group(f"cid{number}==", user) for number in range(GROUPS) for user in ("ann", "bo")]
    chat, by_round = chats[0], [[] for _ in range(rounds)]
    for number in range(count):
        round_ = number * rounds // count
        chat = chat if random.random() < 0.5 else random.choice(chats)
        (directives,) = random.choices(["", f"<<hold {round_}>>", "<<error>>", "<<crash>>"], [90, 8, 1.6, 0.4])
        pictures = [host_picture(dingtalk, random) for _ in range(random.choice([1, 1, 1, 2, 3]))]
        by_round[round_].append(Note(number, chat, directives, pictures))
    return by_round


def host_picture(dingtalk, random):
    passing = {"faults": [random.choice(["cut", 500, 503])]}
    lasting = random.choice([{"expired": True}, {"always": "truncate"}, {"always": "html"}])
    (behaviour,) = random.choices([{}, {"first_byte": random.uniform(0, 0.1)}, passing, lasting], [80, 12, 5, 3])
    return dingtalk.host(noise(random.choice(["PNG", "JPEG"]), seed=random.getrandbits(64)), **behaviour)


async def send_until_acked(dingtalk, note, previous):
    """Two connections keep no order between them, so a conversation's next message waits for the last one's ack."""
    if previous:
        await previous
    await dingtalk.connected()
    note.push = await note.chat.rich_text(note.words, *note.pictures)
    await redeliver_until_acked(dingtalk, note.push)


async def say_until_acked(dingtalk, chat, words):
    await dingtalk.connected()
    await redeliver_until_acked(dingtalk, await chat.text(words))


async def redeliver_until_acked(dingtalk, push):
    async with asyncio.timeout(2 * PATIENCE):
        while True:
            with suppress(TimeoutError):
                return await dingtalk.acked(push, timeout=REDELIVER_AFTER)
            await dingtalk.redeliver(push)


async def play_round(bridge, notes, disturb, random):
    """The disturbance comes after a random number of acks: at once, or when their turns have got further."""
    dingtalk, latest = bridge.dingtalk, {}
    async with asyncio.TaskGroup() as group:
        for note in notes:
            sending = send_until_acked(dingtalk, note, latest.get(note.conversation))
            latest[note.conversation] = group.create_task(sending)
        wanted = random.randint(1, len(notes))
        await dingtalk.until(lambda: sum(bool(note.push and note.push.acks) for note in notes) >= wanted)
        await asyncio.sleep(random.choice([0, random.uniform(0, 0.2)]))
        await disturb()


def faults_in(bridge, audit, further):
    """Only the kinds that were found, each with its first examples."""
    faults = {
        "without an ending": audit.without_an_ending(),
        "with two endings": audit.with_two_endings(),
        "ended for someone else": audit.ended_for_someone_else(),
        "run twice": audit.run_twice(),
        "run out of order": audit.run_out_of_order(),
        "ended out of order": audit.ended_out_of_order(),
        "with a picture unaccounted for": audit.with_a_picture_unaccounted_for(),
        "unhandled exceptions": [entry for entry in bridge.logs if "exception" in entry],
        **further,
    }
    endings = f"{len(audit.answered)} answered, {len(audit.told)} told, {len(audit.declined)} declined"
    print(f"seed {SEED}: {endings}; pictures: {dict(audit.pictures)}")
    return {fault: found[:10] for fault, found in faults.items() if found}
