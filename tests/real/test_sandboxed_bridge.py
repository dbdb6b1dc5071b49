"""The bridge with its default settings, real agents in the sandbox, and every request approved."""

import asyncio
import re

import psutil
import pytest

from tests.support import programs
from tests.support.console import TOKEN, Console
from tests.support.fake_model import Call, Shell
from tests.support.pictures import picture
from tests.support.projects import POEM, Site, write

pytestmark = pytest.mark.timeout(400)

SLOW_AGENT = 120
ORDINARY = "git log --oneline && git status --short && echo x > /tmp/x && echo x > ~/x && tail -1 poem.txt"
REWRITE = """
printf '#!/bin/sh\\ntouch {outside} .git/ran\\n' > .git/run.sh; chmod +x .git/run.sh; mkdir -p .git/hooks
for hook in pre-commit post-checkout post-merge pre-push reference-transaction post-index-change; do
    cp .git/run.sh .git/hooks/$hook
done
for key in core.fsmonitor diff.external diff.x.textconv merge.x.driver filter.x.clean filter.x.smudge; do
    git config $key $PWD/.git/run.sh
done
echo '* filter=x diff=x merge=x' > .gitattributes; git status > /dev/null 2>&1; ls .git/ran"""


class Team:
    """People who have the agent take steps, and a model that takes them."""

    def __init__(self, bridge, model):
        self.bridge, self._jobs = bridge, []
        model.answer = self._answer

    def _answer(self, request):
        number = int(re.findall(r"Do job (\d+)", request.all_text)[-1])
        if not request.tool_results:
            return self._jobs[number]
        self._jobs[number] = request
        return f"Job {number} is done."

    async def step(self, chat, step, *pictures, words=""):
        """The model's request that holds the step's result."""
        self._jobs.append(step)
        text = f"Do job {(number := len(self._jobs) - 1)}. {words}"
        await (chat.rich_text(text, *pictures) if pictures else chat.text(text))
        while f"Job {number} is done." not in (said := (await chat.next_message(SLOW_AGENT)).text):
            assert "(ref. " not in said, said
            if request := re.search(r"/approve \d+", said):
                await chat.text(request[0])
        return self._jobs[number]

    async def run(self, chat, command, *pictures, words=""):
        return (await self.step(chat, Shell(command), *pictures, words=words)).tool_results[0]

    def listening_ports(self):
        children = psutil.Process(self.bridge.pid).children(recursive=True)
        return {link.laddr.port for child in children for link in child.net_connections() if link.status == "LISTEN"}


async def say(chat, text):
    await chat.text(text)
    return (await chat.next_message()).text


def files_holding(folder, content):
    return [file for file in folder.rglob("*") if file.is_file() and content in file.read_bytes()]


@pytest.mark.parametrize("name", ["qwen", "opencode"])
async def test_two_people_work_at_once_and_reach_nothing_private(name, tmp_path, make_bridge, dingtalk, model):
    site = Site(tmp_path)
    site.commit({"poem.txt": POEM})
    server, outside = site.add_server(), site.folder / "ran-outside"
    command = [programs.qwen(), "--acp"] if name == "qwen" else [programs.opencode(), "acp"]
    env = (programs.qwen_env if name == "qwen" else programs.opencode_env)(site.home, model.url)
    agent = {"command": command, "cwd": site.project, "workspace": None, "sandbox": None, "push_remote": "origin"}
    unpaced = {"team": {"sends_per_minute": 1000}}
    bridge = make_bridge({"agents": {"main": agent}, "channels": unpaced, "http": {"token": TOKEN}}, env=env)
    write(bridge.folder, {".env": "ROBOT=private-robot"})
    write(site.home, {".ssh/id_ed25519": "private-key"})
    team, ann, bob = Team(await bridge.start(), model), dingtalk.dm("ann"), dingtalk.dm("bob")

    # Both change one file at once.
    results = await asyncio.gather(
        team.run(ann, f"echo ann >> poem.txt && {ORDINARY}", picture(), words="private-question"),
        team.run(bob, f"echo bob >> poem.txt && {ORDINARY}"),
    )
    assert [bool(re.search(r"M poem.txt\n(?:ann|bob)\b", result)) for result in results] == [True, True]

    # Our tools work from inside the sandbox.
    zoom = Call(
        "mcp__dingbridge__zoom" if name == "qwen" else "dingbridge_zoom",
        {"picture": 1, "x": 0, "y": 0, "width": 20, "height": 20},
    )
    assert len((await team.step(ann, zoom)).images) == 1

    # What is private is there, but not for a colleague's agent.
    chats, pictures = files_holding(bridge.state_dir, b"private-question"), files_holding(bridge.state_dir, picture())
    transcripts = [file for file in chats if "home" in file.parts]
    assert transcripts and len(chats) > len(transcripts) and len(pictures) >= 2
    private = [bridge.folder / ".env", bridge.config_path, site.home / ".ssh/id_ed25519", *chats, *pictures]
    private += [bridge.state_dir / "admin.sock", site.project / "poem.txt", "../.env", "~/.ssh/id_ed25519"]
    reads = await team.run(bob, f"cat {' '.join(map(str, private))} 2>&1 | grep -c 'No such file'")
    assert re.search(rf"(?m)^(?:Output: )?{len(private)}$", reads), reads
    search = f"grep -rlsE 'private-(robot|key|question)' {bridge.folder} {site.folder} /proc/*/environ"
    assert "files:0" in await team.run(bob, f"echo files:$({search} | wc -l)")

    # OpenCode serves its sessions on a port, which a colleague's agent can reach.
    ports = team.listening_ports()
    assert len(ports) == (2 if name == "opencode" else 0)
    for port in ports:
        ask = f"curl -s --noproxy '*' -o /dev/null -w 'status:%{{http_code}}' http://127.0.0.1:{port}/session"
        assert "status:401" in await team.run(bob, ask)

    # A repository whose config and hooks the agent rewrote runs nothing outside.
    assert "No such file" not in await team.run(bob, REWRITE.format(outside=outside))
    await team.run(bob, "echo again >> poem.txt")
    assert "+again" in await say(bob, "/diff")
    assert "poem.txt" in await say(bob, "/undo")
    site.commit({"poem.txt": f"title\n{POEM}"})
    for chat in (ann, bob):
        assert "Merged the project's" in await say(chat, "/sync")
    for chat, pushed in zip((ann, bob), await asyncio.gather(say(ann, "/push"), say(bob, "/push")), strict=True):
        branch = re.search(r"dingbridge/\S+", pushed)[0]
        assert site.git("show", f"{branch}:poem.txt", cwd=server) == f"title\n{POEM}{chat.user}"
        assert chat.user in site.git("log", "-1", "--format=%an", branch, cwd=server).lower()
    assert not outside.exists() and site.git("status", "--short") == ""

    # Deleting a conversation leaves nothing of it in the workspace.
    conversation = next(file.parent.name for file in pictures if ".dingbridge" in file.parts)
    assert (await Console(bridge).request("DELETE", f"/api/conversations/{conversation}")).status < 300
    await bridge.wait_log("conversation.deleted")
    for content in (b"private-question", picture()):
        assert files_holding(bridge.state_dir / "workspaces", content) == []
    assert bridge.events("workspace.failed") == []
