"""Drives an `AgentBridge` as the core would."""

import asyncio
import gc
import hashlib
import tracemalloc
from contextlib import aclosing
from dataclasses import dataclass

from bridge.agents.events import Text, ToolCall
from bridge.agents.protocol import Launch, SessionAddress
from bridge.model import Prompt, PromptImage
from tests.support.pictures import photo, picture


def five_pictures():
    """Pairs of bytes and a MIME type, all different and none in need of fitting."""
    small = [
        (picture(kind, seed=seed), f"image/{kind.lower()}") for seed, kind in enumerate(["PNG", "WEBP", "PNG", "JPEG"])
    ]
    return [(photo(900_000, dimensions=(1600, 1200)), "image/jpeg"), *small]


def prompt_images(folder, pictures):
    """`pictures` are pairs of bytes and a MIME type."""
    images = []
    for number, (data, mime_type) in enumerate(pictures, 1):
        path = folder / f"picture-{number}"
        path.write_bytes(data)
        images.append(PromptImage(number, path, mime_type, len(data)))
    return tuple(images)


def sha256(image):
    return hashlib.sha256(image.path.read_bytes()).hexdigest()


def launcher(command, cwd, environment):
    async def launch(_):
        return Launch(tuple(command), cwd, environment)

    return launch


def at(session_id):
    return SessionAddress("", session_id)


@dataclass(frozen=True)
class Prepared:
    """Stands among a turn's events where `prepare` had returned and nothing had been sent."""


async def turn_events(backend, session, prompt, on_wait=None, **options):
    async with backend.prepare(session, prompt, on_wait, **options) as prepared:
        yield Prepared()
        async with aclosing(prepared.send()) as events:
            async for event in events:
                yield event


class RunningTurn:
    """A prompt whose events are read on demand, and kept in `events`."""

    def __init__(self, backend, session, text, images=()):
        self.stream = turn_events(backend, session, Prompt(tuple(images), text))
        self.events = []

    async def until(self, kind):
        async for event in self.stream:
            self.events.append(event)
            if isinstance(event, kind):
                return event
        raise AssertionError(f"no {kind.__name__} in {self.events}")

    async def finish(self):
        async for event in self.stream:
            self.events.append(event)
        return self

    def in_background(self):
        return asyncio.create_task(self.finish())

    @property
    def answer(self):
        """The text after the last new tool call."""
        texts, calls = [], set()
        for event in self.events:
            if isinstance(event, Text):
                texts[0 if event.replaces else len(texts) :] = [event.text]
            elif isinstance(event, ToolCall) and event.id not in calls:
                calls.add(event.id)
                texts = []
        return "".join(texts)


async def run_turn(backend, session, text, images=()):
    return await RunningTurn(backend, session, text, images).finish()


def option(request, kind):
    return next(option.id for option in request.options if option.kind == kind)


async def until(condition, timeout=30):
    """For states that announce themselves with no event, such as a process being gone."""
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.005)


async def memory_kept_by(work):
    """The bytes that `work()` leaves allocated when no garbage collection comes to help."""
    gc.disable()
    tracemalloc.start()
    try:
        await work()
        for _ in range(20):  # Lets finished tasks and generators be finalised.
            await asyncio.sleep(0)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
