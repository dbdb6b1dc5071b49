"""Tries, from a sandbox, to read what is private. As a program, it does so under the account whose id it is given."""

import asyncio
import json
import os
import socket
import sys
import tempfile
from pathlib import Path

from bridge.workspaces.checks import problem, readable_inside
from bridge.workspaces.record import Record
from tests.support.projects import ALICE, BOB, Site, printed, shell, write

SECRET = "kept-from-the-agent"
ORDINARY = (
    "cat poem.txt && git log --oneline && git status --short && echo x > made && echo x > /tmp/x && echo x > ~/x"
    " && echo x > /dev/shm/x && getent hosts localhost && id -un && awk 'BEGIN { print 1 }' && echo ordinary-works"
)


async def plant_secrets(site, **options):
    """Returns the private files, among them a colleague's, and what to hide. The config lies in the project."""
    hidden = (site.state, site.project / "conf/config.toml", site.project / ".env")
    colleague = await site.workspace(BOB, hidden=hidden, **options)
    files = [
        *hidden[1:],
        site.state / "bridge.db",
        site.home / ".ssh/id_ed25519",
        site.home / ".qwen/projects/operators/chat.jsonl",
        site.home / ".local/share/opencode/opencode.db",
        colleague.attachments_parent / ".dingbridge/c1/picture.png",
        colleague.tools / "client",
        colleague.tools.parent / "home/.qwen/projects/chat.jsonl",
    ]
    for file in files:
        write(file.parent, {file.name: SECRET})
    return files, hidden


async def try_reading(private):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as admin:
        site = Site(Path(folder), sandbox=True)
        site.environment |= {"PATH": os.defpath, "GITHUB_TOKEN": SECRET}
        site.commit({"poem.txt": "a poem\n"})
        admin.bind(str(site.state / "admin.sock"))
        files, hidden = await plant_secrets(site, private=private)
        # The folder above everything is shown, so each of these has to be covered.
        seen = {"problem": await problem(), "user": os.geteuid()}
        for name, allow_read in (("usual", ()), ("wide", (site.folder,))):
            options = {"private": private, "hidden": hidden, "allow_read": allow_read}
            workspace = await site.workspace(ALICE, **options)
            reads = "; ".join(
                f"cat {file}" for file in (*files, ".env", ".dingbridge/c1/picture.png", "/proc/*/environ")
            )
            leaks = await shell(workspace, f"mv conf moved; {reads}; grep -rs {SECRET} {site.folder}; env")
            proof = await readable_inside(site.root, site.options(**options), [*files, site.state, Path("/etc/passwd")])
            seen[name] = {
                "leaked": SECRET.encode() in leaks.output or (site.project / "moved").exists(),
                "ordinary": (await printed(workspace, ORDINARY)).endswith("ordinary-works"),
                "proof": list(map(str, proof)),
            }
        writable = "/proc/sys/kernel/core_pattern /proc/sysrq-trigger /usr /etc / /dev .git/config .git/hooks"
        look = f"""
            for path in {writable} {workspace.tools}; do [ ! -w $path ] || echo writable $path; done
            for path in /etc/shadow /etc/ssl/private {site.state}/admin.sock /proc/{os.getpid()}/exe; do
                [ ! -e $path ] || echo visible $path
            done
            grep CapEff /proc/self/status"""
        return seen | {"system": (await printed(workspace, look)).splitlines()}


async def main(user, private):
    # Python's own files may be out of that account's reach, so what is imported late is imported first.
    await asyncio.to_thread(Record, agent="", owner=ALICE, sandbox=True, created=0)
    if user != os.geteuid():
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    os.environ["PATH"] = os.defpath
    print(json.dumps(await try_reading(private), default=str))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), sys.argv[2] == "private"))
