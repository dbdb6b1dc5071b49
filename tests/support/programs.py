"""Finds and runs the outside programs that the tests in tests/real need, each in a scratch HOME."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import cache
from tempfile import TemporaryDirectory

import aiohttp
import psutil
import pytest

QWEN_VERSION = "0.24.4"
QWEN_SETTINGS = {
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
    "ui": {"enableFollowupSuggestions": False},
}


def _find(names, wanted, install, suits=lambda version: True):
    """The first program on PATH that runs and has a suitable version."""
    for folder in os.get_exec_path():
        for path in filter(None, (shutil.which(name, path=folder) for name in names)):
            if (version := _version(path)) and suits(version):
                return path
    pytest.fail(f"This test needs {wanted}, which is not on PATH. Install it with: {install}", pytrace=False)


def _version(path):
    with TemporaryDirectory() as home, suppress(OSError, subprocess.SubprocessError):
        env = {"PATH": os.environ["PATH"], "HOME": home}
        output = subprocess.run([path, "--version"], capture_output=True, text=True, env=env, timeout=60, check=True)
        if found := re.search(r"\d+(\.\d+)+", output.stdout):
            return found[0]
    return None


@cache
def node():
    install = "your package manager, or `micromamba install nodejs=22`"
    return _find(["node"], "Node 22 or newer", install, lambda version: int(version.split(".")[0]) >= 22)


@cache
def qwen():
    node()
    install = f"npm install --global @qwen-code/qwen-code@{QWEN_VERSION}"
    return _find(["qwen"], f"Qwen Code {QWEN_VERSION}", install, lambda version: version == QWEN_VERSION)


@cache
def opencode():
    return _find(["opencode"], "OpenCode", "npm install --global opencode-ai")


@cache
def chromium():
    return _find(["chromium", "chromium-browser", "google-chrome"], "Chromium", "apt-get install chromium")


def _scratch_env(home):
    home.mkdir(parents=True, exist_ok=True)
    folders = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}
    xdg = {f"XDG_{kind}_HOME": str(home / folder) for kind, folder in folders.items()}
    return {"PATH": os.environ["PATH"], "HOME": str(home), "NO_PROXY": "127.0.0.1,localhost", **xdg}


def qwen_env(home, model_url, settings=None):
    """A whole environment for Qwen Code. It sets no approval mode, so that tests see whether the bridge does."""
    (home / ".qwen").mkdir(parents=True, exist_ok=True)
    (home / ".qwen/settings.json").write_text(json.dumps(QWEN_SETTINGS | (settings or {})))
    return _scratch_env(home) | {
        "OPENAI_API_KEY": "fake",
        "OPENAI_BASE_URL": model_url,
        "OPENAI_MODEL": "qwen3-vl-plus",
        "QWEN_USAGE_STATISTICS_ENABLED": "false",
        "QWEN_TELEMETRY_ENABLED": "false",
        "QWEN_CODE_NO_RELAUNCH": "true",
    }


def opencode_env(home, model_url):
    """A whole environment for OpenCode, which is told to ask before edits and commands."""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model_url, "apiKey": "fake"},
        "models": {"m": {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
    }
    config = {
        "autoupdate": False,
        "share": "disabled",
        "model": "fake/m",
        "enabled_providers": ["fake"],
        "permission": {"edit": "ask", "bash": "ask"},
        "agent": {"title": {"disable": True}},
        "provider": {"fake": provider},
    }
    off = {
        f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    }
    return _scratch_env(home) | off | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}


class QwenDaemon:
    """`qwen serve` on a port that is known before it starts and stays the same when it starts again."""

    token = "daemon-test-token"

    def __init__(self, folder, model_url):
        self.workspace = folder / "workspace"
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.log = folder / "qwen-serve.log"
        self._env = qwen_env(folder / "home", model_url) | {"QWEN_SERVER_TOKEN": self.token}
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def start(self, *flags):
        """Returns once it answers. `flags` go to `qwen serve`."""
        command = [qwen(), "serve", "--port", str(self.port), "--workspace", str(self.workspace), *flags]
        with self.log.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *command, env=self._env, cwd=self.workspace, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        async with asyncio.timeout(90), aiohttp.ClientSession() as http:
            while self._process.returncode is None:
                with suppress(aiohttp.ClientError):
                    async with http.get(f"{self.url}/health") as response:
                        if response.ok:
                            return
                await asyncio.sleep(0.1)
        pytest.fail(f"qwen serve ended at once:\n{self.log.read_text()[-2000:]}", pytrace=False)

    async def kill(self):
        """Ends it and its children with no warning, as a power cut would."""
        if self._process is None or self._process.returncode is not None:
            return
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(self._process.pid)
            for process in [launcher, *launcher.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        await self._process.wait()

    async def restart(self, *flags):
        await self.kill()
        await self.start(*flags)


@asynccontextmanager
async def headless_chromium():
    """A Playwright `Browser` that makes no requests of its own."""
    from playwright.async_api import async_playwright

    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    ]
    path = chromium()
    async with async_playwright() as playwright:
        # Chromium's sandbox cannot start as root.
        browser = await playwright.chromium.launch(executable_path=path, args=flags, chromium_sandbox=os.geteuid() != 0)
        try:
            yield browser
        finally:
            await browser.close()
