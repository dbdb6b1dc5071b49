import pytest
import respx

from daemon_client import DaemonClient

URL = "http://127.0.0.1:4170/qwen"


@pytest.fixture
def api():
    with respx.mock(base_url=URL) as api:
        yield api


@pytest.fixture
async def client(api):
    async with DaemonClient(URL, "secret-token") as client:
        yield client


@pytest.fixture
async def session(api, client):
    api.post("/session/s1/resume").respond(
        json={"sessionId": "s1", "clientId": "c1", "workspaceCwd": "/srv/project", "attached": True}
    )
    return await client.resume_session("s1")
