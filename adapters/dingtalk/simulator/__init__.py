"""A local DingTalk that speaks the real wire protocol over real sockets, for the demo, tests and benchmarks.

    async with Simulator() as sim:
        # Point a client at sim.url (both `api_url` and `oapi_url`) with sim.robot.client_id and .client_secret.
        await sim.connected()
        chat = sim.dm("user001")                        # or sim.group("cidGroup1==", "user001")
        slow = sim.host(jpeg, first_byte=0.3, faults=["cut"])
        sent = await chat.rich_text("before", slow, "after", png)
        reply = await chat.next_message()               # sim.next_message() takes from any chat
        assert len(sent.acks) == 1 and reply.via == "webhook"

        sim.fail("webhook", body={"errcode": 300001, "errmsg": "session 不存在"})
        await chat.send({"msgtype": "audio", "content": {"downloadCode": sim.host(amr).code}})
        await sim.until(lambda: sim.calls_to("dm_send"))

It is strict by default, and `Switches` (`sim.switches`, changeable at any time) loosens or slows it. `Chat` builds
callbacks, `File` says how a download misbehaves, and `Api` names the calls for `fail`, `hang`, `calls_to` and
`Switches.delays`. Everything seen is kept in the lists of `Recording`, which the simulator extends. Recorded times
are `time.time()`.
"""

from adapters.dingtalk.simulator.chat import Chat
from adapters.dingtalk.simulator.records import (
    Ack,
    Api,
    Call,
    Card,
    Download,
    File,
    Message,
    Push,
    Reaction,
    Robot,
    Upload,
)
from adapters.dingtalk.simulator.server import Simulator
from adapters.dingtalk.simulator.stream import Connection
from adapters.dingtalk.simulator.switches import REAL_HOSTS, Hosts, Switches

__all__ = [
    "REAL_HOSTS",
    "Ack",
    "Api",
    "Call",
    "Card",
    "Chat",
    "Connection",
    "Download",
    "File",
    "Hosts",
    "Message",
    "Push",
    "Reaction",
    "Robot",
    "Simulator",
    "Switches",
    "Upload",
]
