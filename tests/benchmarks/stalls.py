"""Finds the longest that a bridge's event loop keeps a request waiting.

The asking is done by a process of its own, since the benchmark's loop is busy being DingTalk.
"""

import asyncio
import http.client
import select
import sys
import time
from contextlib import asynccontextmanager

_PAUSE = 0.005


@asynccontextmanager
async def longest_stall(contender, results):
    """Appends its seconds to `results` at the end, unless it is the peer, which has no port to ask on."""
    if not contender.port:
        yield
        return
    pipe = asyncio.subprocess.PIPE
    prober = await asyncio.create_subprocess_exec(
        sys.executable, "-I", __file__, str(contender.port), stdin=pipe, stdout=pipe
    )
    await prober.stdout.readline()
    try:
        yield
    finally:
        output, _ = await prober.communicate(b"\n")
    results.append(float(output))


def _probe(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def wait():
        started = time.monotonic()
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        return time.monotonic() - started

    longest = 0
    print(wait(), flush=True)
    while not select.select([sys.stdin], [], [], _PAUSE)[0]:
        longest = max(longest, wait())
    print(longest)


if __name__ == "__main__":
    _probe(int(sys.argv[1]))
