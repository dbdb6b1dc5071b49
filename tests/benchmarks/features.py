"""Each feature through the chat, HTTP or the command line, on small and large inputs. A wrong result fails the run."""

import json
import random
import re
import shutil
from collections import defaultdict
from pathlib import Path

from PIL import ImageFont

from tests.benchmarks.automation import hooks, schedules
from tests.benchmarks.bench import PATIENCE
from tests.benchmarks.report import Row
from tests.benchmarks.samples import make_project, phone_photos
from tests.benchmarks.scripted import reply_to, scripted_bridge
from tests.benchmarks.usage import usage
from tests.support.projects import Site, write
from tests.support.screenshots import screenshot

_SEEN = "<<say Seen.>>"


def _page(height):
    return screenshot(1080, height, text_size=40, font=ImageFont.load_default(40)).data


async def slicing(bench):
    async with scripted_bridge(bench) as bridge:
        await bridge.start()
        for height in (8000, 40_000):
            page, times = _page(height), []
            for number in range(bench.warm_ups + bench.rounds(3)):
                seconds, text = await reply_to(bridge.dingtalk.dm(f"user{height}-{number}"), _SEEN, page)
                parts = [image["sha256"] for image in bridge.agent.prompts[-1]["images"]]
                assert text == "Seen." and len(set(parts)) == len(parts) > 1, (text, parts)
                times.append(seconds)
            yield Row(f"A screenshot of 1080 x {height}, cut into {len(parts)} parts", [times[bench.warm_ups :]])


async def zoom(bench):
    """Each round asks for another region, since the bridge keeps those that it has made."""
    pictures = {
        "a screenshot of 1080 x 2400": _page(2400),
        "a screenshot of 1080 x 40000": _page(40_000),
        "a photo of 4032 x 3024": phone_photos(1)[0],
    }
    async with scripted_bridge(bench) as bridge:
        await bridge.start()
        for number, (name, picture) in enumerate(pictures.items()):
            chat, times = bridge.dingtalk.dm(f"user{number}"), []
            await reply_to(chat, _SEEN, picture)
            for top in range(1000, 1000 + 200 * bench.rounds(3), 200):
                region = {"picture": "1", "x": 0, "y": top, "width": 1000, "height": 600}
                seconds, _ = await reply_to(chat, f"<<mcp zoom {json.dumps(region)}>>{_SEEN}")
                result = bridge.agent.records("tool_result")[-1]
                assert f"(0, {top}) to (1000, {top + 600}), at full detail" in result["text"], result
                assert len(result["images"]) == 1, result
                times.append(seconds)
            yield Row(f"A turn with one `zoom` into {name}", [times])


async def changes(bench):
    """In a private workspace, with the sandbox."""
    for files, changed in [(100, 1)] if bench.is_quick else [(100, 1), (20_000, 1), (20_000, 1000)]:
        site = Site(bench.folder / "site")
        make_project(site.project, files)
        server = site.add_server()
        agent = {"cwd": site.project, "env": site.environment, "push_remote": "origin"}
        async with scripted_bridge(bench) as bridge:
            agent |= {"workspace": None, "sandbox": None, "allow_write": [bridge.agent.folder]}
            bridge.configure({"agents": {"main": agent}})
            await bridge.start()
            times = await _time_commands(bridge, site, server, changed, bench.rounds(3))
        shutil.rmtree(site.folder)
        for command, seconds in times.items():
            yield Row(f"`{command}` with {changed:,} of {files:,} files changed", [seconds])


async def _time_commands(bridge, site, server, changed, rounds):
    async def edit():
        """This process edits the files while the agent's turn is open."""
        files, gate = {name: f"{chance.randbytes(500).hex()}\n" for name in names}, chance.randbytes(4).hex()
        await chat.text(f"<<tool Edit>><<hold {gate}>>{_SEEN}")
        await bridge.agent.wait("held", name=gate, timeout=PATIENCE)
        write(checkout, files)
        bridge.agent.release(gate)
        assert f"Files changed: {changed}." in (await chat.next_message(PATIENCE)).text
        return files

    async def command(words):
        seconds, text = await reply_to(chat, words)
        times[words].append(seconds)
        return text

    chat, chance, times = bridge.dingtalk.dm(), random.Random(1), defaultdict(list)
    names = [f"src/{number // 100}/{number}.txt" for number in range(changed)]
    await reply_to(chat, _SEEN)
    checkout = Path(bridge.agent.records("new")[-1]["cwd"])
    for _ in range(rounds):
        before, files = {name: (checkout / name).read_text() for name in names}, await edit()
        patch = await command("/diff")
        if "```diff" not in patch:
            attached = await chat.next_message(PATIENCE)
            times["/diff"][-1] += attached.at - chat.messages[-2].at
            patch = attached.upload.data.decode()
        assert {f"+{text.strip()}" for text in files.values()} <= set(patch.splitlines()), patch[:500]
        await command("/undo")
        assert {name: (checkout / name).read_text() for name in names} == before
        files = await edit()
        branch = re.search(r"dingbridge/\S+", await command("/push"))[0]
        assert len(site.git("diff", "--name-only", "main", branch, cwd=server).splitlines()) == changed
        assert site.git("show", f"{branch}:{names[-1]}", cwd=server) == files[names[-1]].strip()
    return times


async def recap(bench):
    """The agent forgets its sessions while the bridge restarts."""
    async with scripted_bridge(bench) as bridge:
        await bridge.start()
        chats = {turns: bridge.dingtalk.dm(f"user{turns}") for turns in ((3,) if bench.is_quick else (3, 500))}
        for turns, chat in chats.items():
            for number in range(1, turns + 1):
                await reply_to(chat, f"Question {number} of {turns}. <<big 20 100>>")
        times = defaultdict(list)
        for _ in range(bench.rounds(3)):
            bridge.agent.forget_sessions()
            await bridge.restart()
            await reply_to(bridge.dingtalk.dm(), _SEEN)  # So that the bridge has loaded all that a turn needs.
            for turns, chat in chats.items():
                times[turns].append((await reply_to(chat, _SEEN))[0])
                assert f"Question {turns} of {turns}." in bridge.agent.prompts[-1]["context"]
    for turns, seconds in times.items():
        yield Row(f"A text with a recap, after the session of {turns} turns was lost", [seconds])


WORKLOADS = [slicing, zoom, changes, recap, schedules, hooks, usage]
