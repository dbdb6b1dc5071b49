"""Measures `dingbridge run` beside Qwen Code's DingTalk channel. docs/performance.md gives the method."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

import pytest
import uvloop

from tests.benchmarks import features, floors, network, nodes, platforms, waits, wide, workspaces
from tests.benchmarks.bench import Bench
from tests.benchmarks.people import people
from tests.benchmarks.report import HEADER
from tests.support import programs

PARTS = {"waits": waits.WORKLOADS, "floors": floors.WORKLOADS, "workspaces": [workspaces.making, people]}
TARGETS = [workload for part in PARTS.values() for workload in part]
GROUPS = {
    "targets": TARGETS,
    **PARTS,
    "platforms": platforms.WORKLOADS,
    "features": features.WORKLOADS,
    "nodes": nodes.WORKLOADS,
    "wide": wide.WORKLOADS,
}
CHOICES = GROUPS | {workload.__name__: [workload] for group in GROUPS.values() for workload in group}
NEED_QWEN_CODE = [*waits.WORKLOADS, people, nodes.takeover]


def _arguments():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {', '.join(CHOICES)}; by default, targets")
    parser.add_argument("--program", type=Path, help="the `dingbridge` to measure; by default, this environment's")
    parser.add_argument("--baseline", type=Path, help="the `dingbridge` of 0.1.1, which `fast` must not fall behind")
    parser.add_argument("--quick", action="store_true", help="one round of each, to see that it works")
    parser.add_argument("--alone", action="store_true", help="use neither the peer nor a namespace")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(CHOICES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    chosen = {workload in nodes.WORKLOADS for choice in arguments.workloads for workload in CHOICES[choice]}
    if len(chosen) > 1:  # PostgreSQL does not run as root, and the namespace has no other user.
        parser.error("the workloads of `nodes` need a run of their own")
    arguments.alone |= True in chosen
    return arguments


def _why_alone(arguments, is_private):
    if not is_private:
        return "this run uses no peer" if arguments.alone else "`unshare` and `ip` cannot make a private network here"
    return _why_no_qwen_code()


def _why_no_qwen_code():
    try:
        programs.qwen()
    except pytest.fail.Exception:
        return f"Node 22 and Qwen Code {programs.QWEN_VERSION} are not on PATH"
    return ""


async def _run(arguments, is_private):
    print(f"{platform.system()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}.")
    if reason := _why_alone(arguments, is_private):
        print(f"Measuring dingbridge alone: {reason}.")
    if not arguments.program:
        print("Measuring the development environment, which starts slower and is larger. `make bench` does not.")
    print(f"Medians, with the middle half of the rounds in brackets.\n\n{HEADER}", flush=True)
    program = (arguments.program or Path(sys.executable).with_name("dingbridge")).absolute()
    baseline = arguments.baseline and arguments.baseline.absolute()
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name).resolve()
        async with network.serve(folder, is_private) as served:
            bench = Bench(served, folder, program, not reason, arguments.quick, baseline)
            for choice in arguments.workloads or ["targets"]:
                for workload in CHOICES[choice]:
                    if workload in NEED_QWEN_CODE and (lack := _why_no_qwen_code()):
                        print(f"| {workload.__name__} | {lack} | | | |")
                        continue
                    async for row in workload(bench):
                        print(row, flush=True)
    print("\nEvery picture reached the agent, in order.")


if __name__ == "__main__":
    arguments = _arguments()
    uvloop.run(_run(arguments, not arguments.alone and network.enter_namespace()))
