"""Several real `dingbridge run` processes on one PostgreSQL and one simulator, with one scripted agent's records.

async def test_moves(start_nodes, dingtalk):
    cluster = await start_nodes("a", "b")
    chat = dingtalk.dm("ann")
    await cluster.say(chat, "<<say hello>>", through=cluster["a"])
    assert (await chat.next_message()).text == "hello"
    await cluster.owner_of("dm:ann").kill()
"""

import asyncio
import itertools
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from yarl import URL

from adapters.dingtalk.simulator.journal import PATIENCE
from bridge.app import admin_client
from bridge.store.postgres.schema import read_once
from tests.support.bridge import Bridge
from tests.support.postgres import query
from tests.support.scripted_agent import ScriptedAgent

# So long that a busy machine loses no lease. Tests that wait for one to run out set a shorter one.
NODE_TIMEOUT = 20


async def eventually(condition, timeout=PATIENCE):
    """For what another process changes and does not announce. `condition` may block."""
    async with asyncio.timeout(timeout):
        while not (value := await asyncio.to_thread(condition)):
            await asyncio.sleep(0.02)
    return value


class DatabaseLink:
    """A node's way to the database. While it is cut, nothing passes and nothing is refused."""

    def __init__(self, port):
        self._target = port
        self._is_whole = asyncio.Event()
        self._is_whole.set()
        self._pipes = set()
        self.drops_answer_to = None

    async def open(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def cut(self):
        self._is_whole.clear()

    def mend(self):
        self._is_whole.set()

    async def close(self):
        self._server.close()
        for pipe in self._pipes:
            pipe.cancel()
        await asyncio.gather(*self._pipes, return_exceptions=True)

    def _accept(self, reader, writer):
        self._pipes.add(pipe := asyncio.create_task(self._join(reader, writer)))
        pipe.add_done_callback(self._pipes.discard)

    async def _join(self, from_node, to_node):
        """The next request that holds `drops_answer_to` reaches the server, but the node's end is closed first."""

        async def carry(reader, writer):
            with suppress(OSError):
                while data := await reader.read(1 << 16):
                    await self._is_whole.wait()
                    if reader is from_node and self.drops_answer_to and self.drops_answer_to in data:
                        self.drops_answer_to = None
                        to_node.close()
                    writer.write(data)
                    await writer.drain()
            await self._is_whole.wait()
            writer.close()

        try:
            with suppress(OSError):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
                try:
                    await asyncio.gather(carry(from_node, to_server), carry(from_server, to_node))
                finally:
                    to_server.close()
        finally:
            to_node.close()


class Cluster:
    """Each node is a `Bridge`. With `links`, each has a `DatabaseLink` as its `link`."""

    def __init__(self, dingtalk, url, overrides=None, *, links=False):
        self.dingtalk, self.url, self.nodes = dingtalk, url, {}
        self.folder = Path(tempfile.mkdtemp(prefix="nodes-", dir="/tmp")).resolve()
        self.shared_dir, self.workspace = self.folder / "shared", self.folder / "workspace"
        self.workspace.mkdir()
        self._calls = itertools.count()
        self.agent = ScriptedAgent(self.folder / "agent")
        common = {
            "database": url,
            "shared_dir": self.shared_dir,
            "node_timeout": NODE_TIMEOUT,
            "agents": {"main": {"command": self.agent.command(), "cwd": self.workspace}},
            "channels": {"team": {"connections": 1}},
        }
        self._overrides, self._has_links = merged_keeping_removals(common, overrides or {}), links

    def __getitem__(self, name):
        return self.nodes[name]

    def __iter__(self):
        return iter(self.nodes.values())

    @property
    def logs(self):
        return [entry for node in self for entry in node.logs]

    def events(self, event, /, **fields):
        return [entry for node in self for entry in node.events(event, **fields)]

    async def make(self, name, overrides=None, **options):
        """A node that is configured but not started."""
        node = self.nodes[name] = Bridge(self.dingtalk, self._overrides | {"node": name}, **options)
        node.name, node.agent, node.link = name, self.agent, None
        if self._has_links:
            node.link = await DatabaseLink(URL(self.url).port).open()
            node.configure({"database": str(URL(self.url).with_port(node.link.port))})
        node.configure(overrides or {})
        return node

    async def add(self, *names, **options):
        """Starts them one after another, and waits until all know all."""
        for name in names:
            await self.start(await self.make(name, **options))
        return self

    async def start(self, node):
        await node.start()
        await self.settled()

    async def settled(self):
        running = [node for node in self if node.is_running]

        def all_know_all():
            with suppress(admin_client.AdminError):  # It is joining again.
                reports = [self.status(node)["nodes"] for node in running]
                return all([each["state"] for each in nodes].count("healthy") >= len(running) for nodes in reports)

        await eventually(all_know_all)

    def status(self, node):
        """What `channel status --json` prints, without the cost of a process. It blocks."""
        return admin_client.call(node.state_dir, "status", {})

    def is_at_rest(self):
        """It blocks."""
        with suppress(admin_client.AdminError):
            channels = [channel for node in self for channel in self.status(node)["channels"].values()]
            return not any(each["waiting"] or each["running"] or each["outbox"] for each in channels)

    def serving_http(self):
        """Each call gives another node that is ready, if there is one."""
        ready = [node for node in self if node.serving_http()]
        return ready[next(self._calls) % len(ready)] if ready else None

    def read_state(self, work):
        return read_once(self.url, work)

    def connections_of(self, node):
        ports = {each.laddr.port for each in psutil.Process(node.pid).net_connections()}
        peers = ((each, each.transport.get_extra_info("peername")) for each in self.dingtalk.open_connections())
        return [each for each, peer in peers if peer and peer[1] in ports]

    async def push_to(self, node, sending):
        """Awaits `sending` while the simulator pushes only to that node."""
        own = self.connections_of(node)
        others = [each for each in self.dingtalk.open_connections() if each not in own and not each.retired]
        for each in others:
            each.retired = True
        try:
            return await sending
        finally:
            for each in others:
                each.retired = False

    async def through(self, node, sending):
        await self.dingtalk.acked(push := await self.push_to(node, sending))
        return push

    async def say(self, chat, text, *, through):
        return await self.through(through, chat.text(text))

    def owner_of(self, share, channel="team"):
        """`share` is "dm:USER", "group:ID", "all" for a channel with one connection, or "duties" with no channel."""
        owners = "SELECT n.name FROM shares s JOIN nodes n USING (run) WHERE channel = %s AND s.name = %s"
        return next((self.nodes[name] for (name,) in query(self.url, owners, (channel, share))), None)

    def keep_all_mail(self):
        """From now on, the table `all_mail` gets a copy of each letter."""
        script = """CREATE TABLE all_mail (body TEXT);
            CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO all_mail VALUES (NEW.body); RETURN NULL; END';
            CREATE TRIGGER keep AFTER INSERT ON mail FOR EACH ROW EXECUTE FUNCTION keep()"""
        query(self.url, script)

    def other_than(self, node):
        return next(each for each in self if each is not node and each.is_running)

    async def close(self):
        for node in self:
            await node.close()
            if node.link:
                await node.link.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def merged_keeping_removals(table, overrides):
    """As `merged`, but a None stays, so that it still removes the key from `Bridge`'s defaults."""
    nested = {k: merged_keeping_removals(table.get(k, {}), v) for k, v in overrides.items() if isinstance(v, dict)}
    return table | overrides | nested
