"""A throwaway view of this machine, in which root installs things at their real paths.

Its system folders are overlays in a private mount namespace, so its accounts and files end with it.
"""

import asyncio
import os
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.bridge import as_toml, run_command

PROJECT = Path(__file__).parents[2]
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
INSTALL_TIME = 600
_OVERLAY_AND_STAY = """
for folder in /etc /home /opt /srv /usr/local /var/lib /var/log /var/mail; do
    mkdir -p "$0/upper$folder" "$0/work$folder"
    mount -t overlay -o "lowerdir=$folder,upperdir=$0/upper$folder,workdir=$0/work$folder" overlay "$folder"
done
echo mounted
exec cat
"""


def program(name, install, path=None):
    if not (found := shutil.which(name, path=path)):
        pytest.fail(f"This test needs {name}, which is not on PATH. Install it with: {install}", pytrace=False)
    return found


class Machine:
    def __init__(self, holder):
        self._enter = ("nsenter", f"--target={holder.pid}", "--mount")
        self._root = Path(f"/proc/{holder.pid}/root")

    def path(self, inside):
        """Where the test itself finds one of the machine's files."""
        return self._root / str(inside).lstrip("/")

    async def run(self, *command, cwd="/", **variables):
        """As root, with our environment, which may say where packages come from. Returns its output."""
        env = os.environ | {"PATH": SYSTEM_PATH} | variables
        done = await run_command(*self._enter, "env", f"--chdir={cwd}", *command, env=env, timeout=INSTALL_TIME)
        assert done.code == 0, f"{command}:\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    def as_account(self, account, variables, cwd="/"):
        """What to put before a command to run it under that account, with those variables and no others."""
        switch = ("setpriv", f"--reuid={account}", f"--regid={account}", "--init-groups", "--reset-env")
        return (*self._enter, *switch, "env", f"--chdir={cwd}", *(f"{k}={v}" for k, v in variables.items()))

    async def borrow(self, folder, name):
        """Shows one of our folders at /opt/NAME, where any account can reach it."""
        await self.run("mount", "--mkdir", "--bind", "--read-only", folder, target := f"/opt/{name}")
        return Path(target)

    async def add_node(self):
        prefix = await self.borrow(Path(programs.node()).resolve().parents[1], "borrowed-node")
        await self.run("ln", "-sf", prefix / "bin/node", prefix / "bin/npm", "/usr/local/bin")

    def configure(self, example, bridge, replacements):
        """Installs a shipped config, whose last table is its channel, for the simulator and its usual user."""
        text = example.read_text("utf-8")
        for old, new in {"allow_users = []": 'allow_users = ["user001"]', **replacements}.items():
            assert old in text
            text = text.replace(old, new)
        bridge.config_path = Path("/etc/dingbridge/config.toml")
        self.path(bridge.config_path.parent).mkdir(exist_ok=True)
        urls = {"api_url": bridge.dingtalk.url, "oapi_url": bridge.dingtalk.oapi_url}
        self.path(bridge.config_path).write_text(text + as_toml(urls), "utf-8")


@asynccontextmanager
async def throwaway_machine():
    if os.geteuid() != 0:
        pytest.fail("This test needs root, to make accounts in a private mount namespace.", pytrace=False)
    for name in ("unshare", "nsenter", "setpriv"):
        program(name, "apt-get install util-linux")
    python = program("python3", "apt-get install python3-venv", SYSTEM_PATH)
    if (await run_command(python, "-c", "import ensurepip, tomllib")).code:
        pytest.fail(f"This test needs {python} to be 3.11 or newer, with: apt-get install python3-venv", pytrace=False)
    pipe = asyncio.subprocess.PIPE
    with tempfile.TemporaryDirectory(prefix="db-machine-") as layers:
        holder = await asyncio.create_subprocess_exec(
            *("unshare", "--mount", "--propagation=private", "sh", "-ec", _OVERLAY_AND_STAY, layers),
            stdin=pipe,
            stdout=pipe,
        )
        try:
            assert await holder.stdout.readline() == b"mounted\n", "This test needs to mount overlay file systems."
            yield Machine(holder)
        finally:
            holder.stdin.close()
            await holder.wait()
