"""Proof that the nodes see the same files: each run leaves a mark that the others must find."""

from collections.abc import Iterable
from pathlib import Path

from bridge.store.postgres.nodes import NodeRecord

MARKS = "nodes"


def leave_mark(files_dir: Path, run: str) -> None:
    """Call it before joining, so that no node is ever known without its mark."""
    (files_dir / MARKS).mkdir(exist_ok=True)
    (files_dir / MARKS / run).touch()


def remove_mark(files_dir: Path, run: str) -> None:
    (files_dir / MARKS / run).unlink(missing_ok=True)


def sharing_problem(files_dir: Path, nodes: Iterable[NodeRecord]) -> str:
    """Empty if this folder is the one that all those nodes use."""
    for node in nodes:
        if node.files_dir != str(files_dir):
            return (
                f"node {node.name} keeps its files in {node.files_dir}, and this one in {files_dir}. "
                "Set shared_dir to one folder that has the same path on every node"
            )
        if not (files_dir / MARKS / node.run).exists():
            return (
                f"{files_dir} is not the folder that node {node.name} sees there. Mount the same storage on every node"
            )
    return ""
