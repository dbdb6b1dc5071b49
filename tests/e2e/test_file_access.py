"""The agent can get at each picture and file, not only see it."""

import filecmp
import random
import socket
import threading

import psutil
import pytest

from tests.support.bridge import run_command, shares_bridge
from tests.support.people import Person, digests
from tests.support.pictures import picture

BRIDGE_CONFIG = {"channels": {"team": {"merge_window": 0}}}
ONE, TWO = picture(seed=1), picture("JPEG", seed=2)
MB = 1_000_000


@pytest.fixture
def person(shared_bridge):
    return Person(shared_bridge)


@shares_bridge
async def test_the_text_ends_with_the_paths_of_copies_that_git_does_not_see(shared_bridge, person):
    workspace = shared_bridge.workspace
    assert (await run_command("git", "init", workspace)).code == 0
    await person.chat.rich_text("before", ONE, "after", TWO)
    exchange = await person.answered()
    first, second = map(exchange.copy_of, exchange.addresses)
    assert exchange.text == f"before [Image 1] after [Image 2]\n\n[Image 1] {first}\n[Image 2] {second}"
    assert (first.parent.parent, first.read_bytes(), second.read_bytes()) == (workspace / ".dingbridge", ONE, TWO)
    status = await run_command("git", "-C", workspace, "status", "--porcelain", "--untracked-files=all")
    assert (status.code, status.stdout) == (0, "")


@shares_bridge
async def test_a_retry_repeats_the_prompt_with_the_original_whatever_became_of_the_copy(person):
    await person.chat.rich_text("convert", ONE)
    first = await person.answered()
    with first.copy_of("[Image 1]").open("r+b") as copy:
        copy.write(b"scribbled over")
    await person.chat.text("/retry")
    again = await person.answered()
    assert (again.images, again.text) == (digests(ONE), first.text)


@shares_bridge
async def test_address_lines_pasted_back_are_dropped_and_the_users_own_survive(person):
    await person.chat.picture(ONE)
    earlier = await person.answered()
    await person.chat.rich_text(TWO, f"[Image 7] /tmp/mine.png\n[Image 1] {earlier.copy_of('[Image 1]')}")
    exchange = await person.answered()
    assert "[Image 7] /tmp/mine.png" in exchange.text
    assert exchange.text.count("/.dingbridge/") == 1
    assert exchange.text.splitlines()[-1].endswith(".jpg")


@shares_bridge
async def test_a_hundred_megabytes_pass_with_memory_flat_and_a_byte_more_is_refused(shared_bridge, person, tmp_path):
    big, block = tmp_path / "big.bin", random.Random(1).randbytes(MB)
    with big.open("wb") as file:
        file.writelines([block] * 100)
    await person.chat.file("warm-up.bin", block)
    await person.answered()

    with MemoryWatch(shared_bridge.pid) as memory:
        await person.chat.file("big.bin", big)
        exchange = await person.answered()
    assert filecmp.cmp(exchange.copy_of("[File 1]"), big, shallow=False)
    assert memory.growth < 25 * MB

    with big.open("ab") as file:
        file.write(b"!")
    await person.chat.file("bigger.bin", big)
    assert "it is too large" in await person.told()
    big.unlink()


class MemoryWatch(threading.Thread):
    """Samples a process's resident memory from a thread, which a busy event loop cannot hold up."""

    def __init__(self, pid):
        super().__init__()
        self._process, self._over = psutil.Process(pid), threading.Event()
        self._before, self.growth = self._process.memory_info().rss, 0

    def run(self):
        while not self._over.wait(0.005):
            self.growth = max(self.growth, self._process.memory_info().rss - self._before)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self.join()


async def test_an_agent_elsewhere_gets_a_signed_url_that_curl_can_fetch(start_bridge, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    http = {"listen": address, "public_url": f"http://{address}"}
    bridge = await start_bridge({"http": http, "agents": {"main": {"file_access": "url"}}})
    person = Person(bridge)
    await bridge.dingtalk.acked(await person.chat.file("季度 plan.pdf", b"%PDF-1.7"))
    await person.chat.rich_text("and", ONE)
    exchange = await person.answered()
    assert str(bridge.folder) not in exchange.text

    async def curl(url):
        saved = tmp_path / "fetched"
        fetched = await run_command("curl", "-q", "-s", "-o", saved, "-w", "%{http_code}", url)
        return fetched.stdout, saved.read_bytes()

    file_url, picture_url = exchange.addresses.values()
    assert picture_url.startswith(f"http://{address}/")
    assert [await curl(file_url), await curl(picture_url)] == [("200", b"%PDF-1.7"), ("200", ONE)]
    signed, name = picture_url.rsplit("/", 1)
    mistyped = f"{signed[:-1]}{'1' if signed.endswith('0') else '0'}/{name}"
    assert (await curl(mistyped))[0] in ("403", "404")


async def test_url_access_without_a_public_url_is_refused_at_load(make_bridge):
    result = await make_bridge({"agents": {"main": {"file_access": "url"}}}).cli("run")
    assert (result.code, "public_url" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("settings", "flags"), [({"images": False}, []), ({}, ["--no-images"])], ids=["configured", "not declared"]
)
async def test_an_agent_that_takes_no_images_gets_the_address_and_a_hint(start_bridge, settings, flags):
    person = Person(await start_bridge(BRIDGE_CONFIG | {"agents": {"main": settings}}, agent_flags=flags))
    await person.chat.picture(ONE)
    exchange = await person.answered()
    assert (exchange.prompt["blocks"], exchange.copy_of("[Image 1]").read_bytes()) == (["text"], ONE)
    assert "Use your tools to read them" in exchange.text
    await person.chat.text("and now?")
    assert (await person.answered()).text == "and now?"
