"""A process that runs one job within its caps: the job comes on stdin, and the outcome leaves on stdout.

The kernel enforces the caps, since a decoder that is stuck in C code never returns to Python.
"""

import ctypes
import os
import pickle
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from bridge.media.jobs import outcome_of

_PR_SET_PDEATHSIG = 1


def main(bridge_pid: int, memory: int, cpu_seconds: int) -> None:
    # A bridge that is asked to stop still finishes its running turns, which need their pictures.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_CPU, cpu_seconds)
    if sys.platform == "linux":
        _lower(resource.RLIMIT_DATA, memory)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # When a container runs out of memory, the kernel should end this process and not the bridge.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() == bridge_pid:
        pickle.dump(outcome_of(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()


def _lower(limit: int, value: int) -> None:
    soft, hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or value < soft:
        resource.setrlimit(limit, (value, hard))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    os._exit(0)  # The bridge is waiting, and there is nothing to clean up.
