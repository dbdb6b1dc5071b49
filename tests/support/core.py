"""The core in the test's own process: a real store, with a channel and an agent that the test drives by hand.

rig = await start_core(channel={"busy": "followup"})
await rig.say("hello")
(await rig.agent.next_prompt()).answer("hi")
assert await rig.next_text() == "hi"
"""

import asyncio
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from itertools import count

from bridge.agents import events
from bridge.agents.protocol import AgentStatus, Session, SessionAddress
from bridge.channel.base import ChannelBase
from bridge.channel.core import Core
from bridge.channel.core_host import CoreHost
from bridge.channel.registries import Channels, RunningAgent
from bridge.channel.settings import CoreSettings
from bridge.channel.signing import Signer
from bridge.masking import Secrets
from bridge.model import Attachment, Chat, Envelope, Sender
from bridge.settings import AgentSettings, ChannelSettings, Limits
from bridge.store.connection import Unwritable
from bridge.store.store import Store
from tests.support.pictures import picture

LONGEST_WAIT = 10
CHANNEL = "team"
GROUP = Chat("group", is_group=True)
PICTURE = Attachment("image", {})
SECRET = "the-robots-secret"
_message_ids = count(1)


async def until(condition):
    async with asyncio.timeout(LONGEST_WAIT):
        while not (result := condition()):
            await asyncio.sleep(0.001)
    return result


async def run_ready_tasks():
    """Lets whatever can go on without a thread or a timer do so."""
    for _ in range(20):
        await asyncio.sleep(0)


async def pass_time(seconds):
    """Moves the loop's clock forward, and runs the timers that are then due."""
    loop = asyncio.get_running_loop()
    loop.time = lambda earlier=loop.time: earlier() + seconds
    await run_ready_tasks()


def permission(request_id="r1", title="ls"):
    kinds = {"once": "allow_once", "always": "allow_always", "no": "reject_once"}
    options = tuple(events.PermissionOption(name, kind, f"{name} {title}") for name, kind in kinds.items())
    return events.PermissionRequest(request_id, title, title, options)


class Checkpoint:
    """A place in a fake where a test can hold callers, or make the next one fail."""

    def __init__(self):
        self.calls = 0
        self.error = None
        self._open = asyncio.Event()
        self._open.set()

    def hold(self):
        self._open.clear()

    def release(self):
        self._open.set()

    async def reached(self, times=1):
        await until(lambda: self.calls >= times)

    async def go_through(self):
        self.calls += 1
        await self._open.wait()
        error, self.error = self.error, None
        if error:
            raise error


class FakePrompt:
    """A prompt that the agent works on for as long as the test likes."""

    def __init__(self, agent, address, prompt):
        self.address, self.prompt = address, prompt
        self._agent, self._events = agent, asyncio.Queue()

    def emit(self, *items):
        """Each is an event, or an exception to raise."""
        for item in items:
            self._events.put_nowait(item)

    def answer(self, text):
        self.emit(events.Text(text), events.Ended("end_turn"))

    async def send(self):
        self._agent.prompts.append(self)
        while True:
            if isinstance(item := await self._events.get(), Exception):
                raise item
            yield item


class FakeAgent:
    """With `is_full`, `prepare` reports that it waits. `resumes` makes known sessions lose their pictures."""

    def __init__(self):
        self.opening, self.preparing, self.cancelling = Checkpoint(), Checkpoint(), Checkpoint()
        self.prompts, self.decisions = [], []
        self.is_full = self.resumes = False
        self.can_recover = True
        self.open_preparations = 0
        self._read = 0

    async def next_prompt(self):
        await until(lambda: len(self.prompts) > self._read)
        self._read += 1
        return self.prompts[self._read - 1]

    async def open_session(self, spec, on_wait=None):
        address = SessionAddress(spec.process_key, spec.resume or f"session-{self.opening.calls}")
        await self.opening.go_through()
        return Session(address, self.resumes and bool(spec.resume), accepts_images=True, workspace=None, asks=True)

    @asynccontextmanager
    async def prepare(self, session, prompt, on_wait=None, *, accept_change=False):
        if self.is_full:
            await on_wait()
        await self.preparing.go_through()
        self.open_preparations += 1
        try:
            yield FakePrompt(self, session.address, prompt)
        finally:
            self.open_preparations -= 1

    def recover(self, address, handle):
        followed = FakePrompt(self, address, None)
        if not self.can_recover:
            followed.emit(events.AgentError("lost", "the process is gone"))
        return followed.send()

    async def decide(self, address, request_id, option_id, answers=()):
        self.decisions.append((request_id, option_id, *answers))

    def has_background_work(self, address):
        return False

    async def release(self, address):
        pass

    async def cancel(self, address, *, background=False):
        await self.cancelling.go_through()

    def status(self):
        return AgentStatus("ready")


class FakeChannel(ChannelBase):
    """Every attachment is a picture. Set `show_progress` to show progress."""

    def __init__(self, name, settings, host):
        super().__init__(name, settings, host)
        self.fetching, self.sending = Checkpoint(), Checkpoint()
        self.sent = []

    async def connect(self):
        pass

    async def close(self):
        pass

    async def fetch(self, attachment):
        await self.fetching.go_through()
        yield picture()

    async def send(self, reply):
        await self.sending.go_through()
        self.sent.append(reply)
        return ""


class CoreRig:
    """`failures` are what the loop's exception handler has heard of. While `is_disk_full`, every commit fails."""

    def __init__(self, state_dir, engine=None, *, channel=None, agent=None, limits=None):
        self.store, self.agent = Store(state_dir, engine), FakeAgent()
        self.settings = CoreSettings(state_dir, "en", Limits(**limits or {}), secrets=Secrets([SECRET]))
        agent_settings = AgentSettings(type="fake", **agent or {})
        self.running_agent = RunningAgent("main", agent_settings, self.agent)
        self.channels, self.agents, signer = Channels(), {"main": self.running_agent}, Signer(b"key")
        self.core = Core(self.store, self.channels, self.agents, lambda: self.settings, signer)
        self.host = CoreHost(self.core, self.store, self.channels, lambda: self.settings, signer, None)
        everyone = {"type": "fake", "agent": "main", "allow_users": "*", "allow_groups": "*", "admins": "boss"}
        everyone |= {"progress_after": 0}
        self.channel = FakeChannel(CHANNEL, ChannelSettings(**everyone | (channel or {})), self.host)
        self.channels.add(self.channel)
        self.failures = []
        self.is_disk_full = self.is_closed = False
        self._read = 0
        self._write, self.store.database.write = self.store.database.write, self._write_unless_full

    async def start(self):
        asyncio.get_running_loop().set_exception_handler(lambda _, context: self.failures.append(context))
        await self.core.load()
        await self.core.recovery.resume(lambda _share: True)
        return self

    async def close(self):
        """As a process that ends: turns under way are left as they are."""
        if not self.is_closed:
            self.is_closed = True
            await self.core.close()
            await self.store.database.close()

    def envelope(self, *parts, by="ann", chat=None, **fields):
        chat = chat or Chat(f"dm-{by}")
        return Envelope(f"m{next(_message_ids)}", chat, Sender(by, by), parts, created_at=time.time(), **fields)

    async def say(self, *parts, **options):
        return await self.channel.receive(self.envelope(*parts, **options))

    async def working_on(self, *parts, **options):
        """Says it, and gives the intake and the prompt once the agent has that."""
        return await self.say(*parts, **options), await self.agent.next_prompt()

    async def next_reply(self):
        await until(lambda: len(self.channel.sent) > self._read)
        self._read += 1
        return self.channel.sent[self._read - 1]

    async def next_text(self):
        return (await self.next_reply()).text

    async def reply_to(self, *parts, **options):
        await self.say(*parts, **options)
        return await self.next_text()

    async def unread(self):
        """The texts not read yet, once every turn has ended and every reply is out."""
        async with asyncio.timeout(LONGEST_WAIT):
            await self.core.flush()
            await self.core.lanes.until_idle()
            await self.core.flush()
            await self.core.delivery.flush()
        texts, self._read = [reply.text for reply in self.channel.sent[self._read :]], len(self.channel.sent)
        return texts

    def stop(self, intake, by="ann"):
        return self.host.stop(CHANNEL, intake.turn_id, Sender(by))

    def phase(self, intake):
        lane = self.core.lanes.get(intake.conversation_id)
        return lane.running.control.phase if lane and lane.running else None

    async def stored(self, intake):
        return await self.store.history.turn(intake.conversation_id, intake.turn_id)

    def ending(self, outcome, intake):
        """The notice of that outcome."""
        return self.settings.cite(self.settings.say(f"end.{outcome}"), intake.turn_id)

    async def free_slots(self):
        slots = self.running_agent.slots
        takers = [asyncio.create_task(slots.take(f"probe-{number}")) for number in range(20)]
        await run_ready_tasks()
        served = [number for number, taker in enumerate(takers) if not taker.cancel()]
        for number in served:
            slots.give_back(f"probe-{number}")
        return len(served)

    @contextmanager
    def commits_held(self):
        """Keeps the store's writer busy, as a slow disk does."""
        released = threading.Event()
        self._write(lambda _: released.wait(LONGEST_WAIT))
        try:
            yield
        finally:
            released.set()

    def _write_unless_full(self, work, **options):
        def guarded(db):
            if self.is_disk_full:
                raise Unwritable("database or disk is full")
            return work(db)

        return self._write(guarded, **options)
