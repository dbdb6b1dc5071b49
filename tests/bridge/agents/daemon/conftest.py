from itertools import count

import pytest

from bridge.agents.daemon.bridge import DaemonBridge
from bridge.agents.protocol import SessionSpec
from bridge.model import Prompt, PromptImage
from bridge.settings import DaemonSettings
from tests.support.fake_daemon import FakeDaemon
from tests.support.listening import Listener


@pytest.fixture
async def daemon(tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    async with FakeDaemon(workspace) as daemon:
        yield daemon


@pytest.fixture
def daemons():
    """What the bridges of one process share."""
    return {}


@pytest.fixture
async def connect(daemon, daemons):
    """Starts a bridge whose picture budget is 1000 bytes."""
    bridges = []

    def connect(on_unprompted=None, **settings):
        settings = {"url": daemon.url, "token": daemon.token, "picture_budget": 1000} | settings
        bridges.append(DaemonBridge("main", DaemonSettings(**settings), daemons))
        bridges[-1].start(on_unprompted)
        return bridges[-1]

    yield connect
    for bridge in bridges:
        await bridge.close()


@pytest.fixture
async def agent(connect):
    return connect()


@pytest.fixture
def die(daemon, daemons):
    """Ends a bridge as a killed process would: the next one knows nothing of its budget."""

    async def die(bridge):
        await bridge.close()
        daemons.clear()
        await daemon.until(lambda: not daemon.streams)

    return die


@pytest.fixture
def prompt(tmp_path):
    """Makes a prompt with a picture of each size."""
    serial = count()

    def prompt(*sizes, numbers=None, types=None):
        images = []
        for position, size in enumerate(sizes):
            (path := tmp_path / f"picture-{next(serial)}").write_bytes(bytes([position]) * size)
            number, kind = numbers[position] if numbers else position + 1, types[position] if types else "png"
            images.append(PromptImage(number, path, f"image/{kind}", size))
        return Prompt(tuple(images), "what is this?")

    return prompt


@pytest.fixture
def ask(prompt):
    """Starts a turn, by default in a new session, and gives its `Listener`."""

    async def ask(bridge, *sizes, session=None, **options):
        opened = await bridge.open_session(SessionSpec(resume=session))
        listener = Listener.asking(bridge, opened, prompt(*sizes, **options))
        listener.session = opened.address.id
        return listener

    return ask


@pytest.fixture
def chat(ask, daemon):
    """Runs a whole turn, and gives its session's id."""

    async def chat(bridge, *sizes, session=None, answer="fine"):
        number = len(daemon.turns) + 1
        listener = await ask(bridge, *sizes, session=session)
        (await daemon.turn(number)).end(answer)
        assert await listener.answer() == answer
        return listener.session

    return chat
