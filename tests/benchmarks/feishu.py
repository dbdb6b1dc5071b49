"""One picture on Feishu beside the peer, which drops the pictures of a post and so cannot be given five."""

import asyncio
import json
import re
import shutil
import ssl
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import trustme

from tests.benchmarks.bench import PicturesDiffer, digest_of, interleaved
from tests.benchmarks.contenders import _PEER_SETTLES, Ours, Peer
from tests.benchmarks.network import OFFICE_LINK
from tests.benchmarks.report import Row
from tests.benchmarks.samples import screenshots
from tests.support.feishu.server import Feishu

# The peer knows no other address. In the private namespace it leads to loopback, beside DingTalk's simulator.
HOST, LOOPBACK = "open.feishu.cn", "127.0.0.2"
_AFTERMATH = 0.5


class OnFeishu:
    """Each contender has a simulator of its own, since one serves a single app."""

    async def start(self):
        await self._launch()
        await self.feishu.until(lambda: self.feishu.gateway.open, 90)
        await asyncio.sleep(_PEER_SETTLES)


class OursOnFeishu(OnFeishu, Ours):
    """By default a picture with no words waits for its question, which would be all that is measured."""

    def __init__(self, feishu, network, folder, program):
        self.feishu = feishu
        account = {"type": "feishu", "app_id": feishu.app_id, "app_secret": feishu.app_secret, "api_url": feishu.url}
        channel = {**account, "agent": "main", "allow_users": ["*"], "merge_window": 0}
        super().__init__(network, folder, program, {"channels": {"team": channel}})


class PeerOnFeishu(OnFeishu, Peer):
    def __init__(self, feishu, network, folder):
        self.feishu = feishu
        feishu.gateway.first_log_id = 0  # Its acks do not echo ids of 64 bits exactly.
        super().__init__(network, folder)

    async def _launch(self):
        account = {"type": "feishu", "clientId": self.feishu.app_id, "clientSecret": self.feishu.app_secret}
        settings = {"channels": {"team": {**account, "senderPolicy": "open", "cwd": str(self.workspace)}}}
        self._spawn_with_our_agent(self.feishu.url, settings)


async def _ask(feishu, chat, *pictures):
    """The seconds from the event to the prompt's last byte."""

    def receipt():
        shown = json.dumps([message.versions[-1] for message in chat.messages[before:]])
        return re.search(r"receipt ([\d.]+)((?: [0-9a-f]{12})*)", shown)

    before, started = len(chat.messages), time.time()
    await (chat.image(feishu.image(*pictures)) if pictures else chat.text("What is this?"))
    arrived, digests = (await feishu.until(receipt)).groups()
    if digests.split() != [digest_of(picture) for picture in pictures]:
        raise PicturesDiffer(f"{len(pictures)} pictures were sent, and these arrived: {digests}")
    await asyncio.sleep(_AFTERMATH)
    return float(arrived) - started


async def _picture_round(contender):
    feishu = contender.feishu
    await _ask(feishu, chat := feishu.dm(f"ou_user{len(feishu.chats)}"))
    return await _ask(feishu, chat, *screenshots(1))


async def feishu_picture(bench):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST, "127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := bench.folder / "feishu-ca.pem")
    network = replace(bench.network, trust=dict.fromkeys(bench.network.trust, str(trusted)))
    async with AsyncExitStack() as stack:
        both = [OursOnFeishu(await stack.enter_async_context(Feishu(tls=tls)), network, bench.folder, bench.program)]
        if bench.has_peer:
            with (bench.folder / "hosts").open("a") as hosts:
                hosts.write(f"{LOOPBACK} {HOST}\n")
            feishu = await stack.enter_async_context(Feishu(HOST, tls, (LOOPBACK, 443)))
            both.append(PeerOnFeishu(feishu, network, bench.folder))
        for each in both:
            stack.callback(shutil.rmtree, each.folder)
            stack.push_async_callback(each.stop)
            vars(each.feishu).update(OFFICE_LINK)
        try:
            for each in both:
                await each.start()
            times = await interleaved(both, bench.rounds(9), _picture_round, warm_ups=bench.warm_ups)
        except Exception as error:
            for each in both:
                error.add_note(f"\n{type(each).__name__} ended its output with:\n{each.log.read_text()[-3000:]}")
            raise
    yield Row("1 screenshot of 300 kB on Feishu, office link", times)
