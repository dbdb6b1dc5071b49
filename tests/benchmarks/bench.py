"""What every workload is made of: starting the contenders, one checked turn, and rounds in which they take turns."""

import asyncio
import re
import shutil
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import pybase64

from adapters.dingtalk.simulator import Push
from tests.benchmarks.agent import digest
from tests.benchmarks.contenders import Ours, Peer
from tests.benchmarks.network import Network

PATIENCE = 300
# Each picture takes one API call, and by default the bridge makes 20 a second.
_SECONDS_PER_PICTURE = 1.1 / 20
_AFTERMATH = 0.1
_TOUCHED_MIB = 128
_UNKNOWN_TO_THE_BASELINE = {
    "agents": {"main": {"workspace": None, "sandbox": None}},
    "limits": {"session_pictures": None},
}


class PicturesDiffer(Exception):
    """The agent did not get the pictures that were sent."""


@dataclass(frozen=True)
class Bench:
    network: Network
    folder: Path
    program: str
    has_peer: bool
    is_quick: bool
    baseline: Path | None = None

    @property
    def warm_ups(self):
        return 0 if self.is_quick else 1

    def rounds(self, usual):
        return 1 if self.is_quick else usual

    @asynccontextmanager
    async def contenders(self, overrides=None, *, peer=True, model=None, daemon=False, started=True, baseline=False):
        """Ours, then the peer, and then the baseline, if those are there and wanted."""
        both = [Ours(self.network, self.folder, self.program, overrides, model, daemon)]
        if peer and self.has_peer:
            both.append(Peer(self.network, self.folder, model, daemon))
        if baseline and self.baseline:
            both.append(Ours(self.network, self.folder, self.baseline, _UNKNOWN_TO_THE_BASELINE))
        try:
            for each in both if started else ():
                await each.start()
            yield both
        except Exception as error:
            for each in both:
                error.add_note(f"\n{type(each).__name__} ended its output with:\n{each.log.read_text()[-3000:]}")
            raise
        finally:
            for each in both:
                await each.stop()
                shutil.rmtree(each.folder)


@dataclass(frozen=True)
class Turn:
    """Seconds from the callback leaving DingTalk to the prompt's last byte, and to the ack."""

    push: Push
    prompt: float
    digests: list[str]
    cpu: float = 0

    @property
    def ack(self):
        return self.push.acks[0].at - self.push.sent_at


@lru_cache(maxsize=128)
def digest_of(picture):
    return digest(pybase64.b64encode(picture))


async def ask(chat, pictures=(), words="What is this?", *, intact=True):
    """One turn. With `intact`, the agent must have got exactly those pictures, in order."""
    push = await (chat.rich_text(words, *pictures) if pictures else chat.text(words))
    reply = await chat.next_message(PATIENCE)
    while not (receipt := re.search(r"receipt ([\d.]+)((?: [0-9a-f]{12})*)", reply.text)):
        reply = await chat.next_message()  # A notice came first.
    digests = receipt[2].split()
    if intact and digests != [digest_of(picture) for picture in pictures]:
        raise PicturesDiffer(f"{len(pictures)} pictures were sent, and {len(digests)} arrived: {digests}")
    return Turn(push, float(receipt[1]) - push.sent_at, digests)


async def warm_chat(contender):
    """A conversation whose session is open, and which has no pictures yet."""
    await ask(chat := contender.new_chat())
    return chat


def _touch_free_memory():
    """Some virtual machines hand free memory back to the host, which makes the first use of a page very slow."""
    with tempfile.TemporaryFile() as file:
        file.writelines([bytes(1 << 20)] * _TOUCHED_MIB)


async def picture_round(contender, pictures, *, touch_memory=True, **options):
    """`cpu` includes what follows the answer, such as syncing files."""
    chat = await warm_chat(contender)
    await asyncio.sleep(min(len(pictures), 20) * _SECONDS_PER_PICTURE)
    if touch_memory:
        _touch_free_memory()
    await asyncio.sleep(_AFTERMATH)
    before = contender.cpu_seconds()
    turn = await ask(chat, pictures, **options)
    await asyncio.sleep(_AFTERMATH)
    return replace(turn, cpu=contender.cpu_seconds() - before)


async def interleaved(contenders, rounds, work, *, warm_ups=1):
    """A list of results for each contender. They swap places every round, so that noise hits both."""
    results = {contender: [] for contender in contenders}
    for number in range(warm_ups + rounds):
        for contender in contenders[:: -1 if number % 2 else 1]:
            results[contender].append(await work(contender))
    return [each[warm_ups:] for each in results.values()]


def field(name, results):
    return [[getattr(turn, name) for turn in each] for each in results]
