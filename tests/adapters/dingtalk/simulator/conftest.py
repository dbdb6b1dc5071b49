"""A bare client, so that the simulator is checked without the bridge's own reading of the protocol."""

import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
import websockets
from yarl import URL

TOPICS = ("/v1.0/im/bot/messages/get", "/v1.0/card/instances/callback")


class Wire:
    def __init__(self, sim, http, stack):
        self.sim, self.http, self.stack = sim, http, stack

    async def request(self, path, body=None, *, method="POST", **options):
        url = path if "://" in path else self.sim.url + path
        async with self.http.request(method, URL(url, encoded=True), json=body, **options) as response:
            is_json = response.content_type == "application/json"
            return response.status, await (response.json() if is_json else response.read())

    async def token(self, robot=None):
        robot = robot or self.sim.robot
        credentials = {"appKey": robot.client_id, "appSecret": robot.client_secret}
        return (await self.request("/v1.0/oauth2/accessToken", credentials))[1]["accessToken"]

    async def api(self, path, body, *, token=None, robot=None, method="POST"):
        headers = {"x-acs-dingtalk-access-token": token or await self.token(robot)}
        return await self.request(path, body, method=method, headers=headers)

    async def ticket(self, robot=None, topics=TOPICS, accept="application/json", **fields):
        robot = robot or self.sim.robot
        subscriptions = [{"type": "CALLBACK", "topic": topic} for topic in topics]
        body = {"clientId": robot.client_id, "clientSecret": robot.client_secret, "subscriptions": subscriptions}
        return await self.request("/v1.0/gateway/connections/open", body | fields, headers={"Accept": accept})

    async def connect(self, ticket=None, **options):
        ticket = ticket or (await self.ticket(**options))[1]
        socket = await websockets.connect(f"{ticket['endpoint']}?ticket={ticket['ticket']}", proxy=None)
        self.stack.callback(socket.transport.abort)
        return socket

    @staticmethod
    async def frame(socket):
        frame = json.loads(await socket.recv())
        return frame["headers"], json.loads(frame["data"])

    @staticmethod
    async def ack(socket, headers, data=None):
        ack = {"code": 200, "headers": {"messageId": headers["messageId"]}, "data": json.dumps(data or {})}
        await socket.send(json.dumps(ack))

    async def resolve(self, code, robot=None, token=None):
        body = {"downloadCode": code, "robotCode": (robot or self.sim.robot).client_id}
        return await self.api("/v1.0/robot/messageFiles/download", body, robot=robot, token=token)

    async def signed_url(self, file):
        return (await self.resolve(file.code))[1]["downloadUrl"]

    async def get(self, url, **options):
        return await self.request(url, method="GET", **options)


@pytest.fixture
async def wire(dingtalk):
    async with aiohttp.ClientSession() as http, AsyncExitStack() as stack:
        yield Wire(dingtalk, http, stack)
