"""The things that go wrong during the chaos test."""

import asyncio
import signal
from contextlib import suppress

import psutil

from tests.support.fake_daemon import lose_reply, lose_request, refuse

_QPS_LIMIT = "Forbidden.AccessDenied.QpsLimitForAppkeyAndApi"


class Disturbances:
    """Each method leaves the bridge running. `random` is theirs alone, so that timing cannot change the messages."""

    def __init__(self, bridge, random):
        self._bridge, self._dingtalk, self._random = bridge, bridge.dingtalk, random

    def one_of_each(self):
        kinds = self._kinds()
        return self._random.sample(kinds, len(kinds))

    def _kinds(self):
        """The weightiest come twice."""
        return [
            *(self.kill, self.kill, self.kill_while_recovering, self.terminate),
            *(self.drop_sockets, self.leave_sockets_half_open, self.retire_sockets, self.redeliver, self.redeliver),
            *(self.revoke_tokens, self.throttle, self.fail_calls, self.kill_agent),
            *(self.reload_policy, self.reload_agent, self.reload_connections),
        ]

    async def kill(self):
        await self._bridge.restart(kill=True)

    async def kill_while_recovering(self):
        bridge = self._bridge
        await bridge.kill()
        await bridge.start(connections=0)
        await asyncio.sleep(self._random.uniform(0, 0.2))
        await bridge.restart(kill=True)

    async def terminate(self):
        assert await self._bridge.stop() == 0
        await self._bridge.start()

    async def drop_sockets(self):
        self._dingtalk.drop(*await self._some_sockets())

    async def leave_sockets_half_open(self):
        self._dingtalk.half_open(*await self._some_sockets())

    async def retire_sockets(self):
        await self._dingtalk.disconnect(*await self._some_sockets(), grace=0.2)

    async def _some_sockets(self):
        live = await self._dingtalk.connected()
        return live[: self._random.choice([1, len(live)])]

    async def redeliver(self):
        """Old messages and new, acked or not."""
        await self._dingtalk.connected()
        pushes = self._dingtalk.pushes
        for push in [*self._random.choices(pushes, k=10), *pushes[-10:]]:
            await self._dingtalk.redeliver(push, same_frame_id=bool(push.frame_ids) and self._random.random() < 0.5)

    async def revoke_tokens(self):
        self._dingtalk.revoke_tokens()
        self._dingtalk.fail("token", status=503)

    async def throttle(self):
        self._dingtalk.fail("webhook", 6, body={"errcode": 410100, "errmsg": "too fast"})
        for api in ("download", "dm_send", "group_send"):
            self._dingtalk.fail(api, 4, status=403, code=_QPS_LIMIT)

    async def fail_calls(self):
        for api in ("open", "download", "webhook", "dm_send"):
            self._dingtalk.fail(api, 2, status=self._random.choice([500, 502, 503]))
        self._dingtalk.fail("webhook", 3, status=504, takes_effect=True)

    async def kill_agent(self):
        for child in psutil.Process(self._bridge.pid).children():
            with suppress(psutil.NoSuchProcess):
                if str(self._bridge.agent.folder) in child.cmdline():
                    child.kill()

    async def reload_policy(self):
        others = sorted({"collect", "followup", "steer"} - {self._bridge.config["channels"]["team"]["busy"]})
        await self._reload({"channels": {"team": {"busy": self._random.choice(others)}}})

    async def reload_agent(self):
        await self._reload({"agents": {"main": {"env": {"EDITION": str(self._random.random())}}}})

    async def reload_connections(self):
        count = 3 if self._bridge.config["channels"]["team"]["connections"] == 2 else 2
        await self._reload({"channels": {"team": {"connections": count}}})

    async def _reload(self, overrides):
        bridge = self._bridge
        earlier = len(bridge.events("reload.applied"))
        bridge.configure(overrides)
        bridge.send_signal(signal.SIGHUP)
        await bridge.wait_log("reload.applied", earlier + 1)


class DaemonDisturbances(Disturbances):
    """Those that concern a daemon back end, whose turns outlive the bridge."""

    def __init__(self, bridge, random, daemon):
        super().__init__(bridge, random)
        self._daemon = daemon

    def _kinds(self):
        return [
            *(self.kill, self.kill_while_prompting, self.kill_while_recovering),
            *(self.break_connections, self.reap_sessions, self._daemon.restart, self.reload_agent),
        ]

    async def kill_while_prompting(self):
        """The next prompts get no receipt, and every other one is admitted."""

        async def withhold(request, handler):
            withheld.append(request)
            if len(withheld) % 2:
                await handler(request)
            await asyncio.Future()

        withheld, faults = [], self._daemon.faults["prompt"]
        faults += [withhold] * 4
        with suppress(TimeoutError):  # Every turn may be waiting for the round to end.
            await asyncio.wait_for(self._daemon.until(lambda: len(withheld) >= 2), 0.3)
        await self._bridge.kill()
        faults.clear()
        await self._bridge.start()

    async def break_connections(self):
        self._daemon.drop_streams()
        for route in ("create", "resume", "mode", "upload", "prompt", "events"):
            self._daemon.faults[route] += [lose_request if route == "events" else lose_reply, refuse(503, "busy")]

    async def reap_sessions(self):
        for session in self._daemon.sessions.values():
            if session.live and not session.running:
                self._daemon.unload(session)

    async def reload_agent(self):
        await self._reload({"agents": {"main": {"session_idle": self._random.uniform(600, 1800)}}})
