"""`init`, `doctor` and `channel status` in Chinese."""

import os
import pty
import re
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from bridge.app.cli import main
from bridge.app.cli.display import status_text
from bridge.app.config_file import ConfigFile
from tests.support.bridge import DINGBRIDGE, clean_environment, run_command

CHINESE = re.compile("[一-鿿]")
BROKEN = {"agents": {"main": {"command": ["no-such-agent"]}}, "channels": {"team": {"client_secret": "wrong"}}}


def columns(line):
    """Where each cell starts on the screen."""
    return [len(line[: cell.start()].encode("gbk")) for cell in re.finditer(r"(?:^|(?<=  ))\S", line)]


@pytest.mark.slow
async def test_doctor_speaks_chinese_and_its_json_does_not(make_bridge):
    bridge = make_bridge(BROKEN | {"language": "zh"})
    result = await bridge.cli("doctor")
    assert result.code == 1
    assert all(CHINESE.search(line[8:]) for line in result.stdout.splitlines())
    assert "失败    channels.team：凭证：" in result.stdout
    assert "\n        请从开发者后台的“凭证与基础信息”重新复制 client_id" in result.stdout
    assert "跳过    agents.main：能看到图片：智能体没有启动" in result.stdout
    assert "no-such-agent" in result.stdout

    checks = (await bridge.cli("doctor", "--json")).json()["checks"]
    skipped = {"subject": "agents.main", "name": "sees pictures", "outcome": "skipped"}
    assert skipped | {"detail": "the agent did not start", "fix": ""} in checks
    assert not any(CHINESE.search(check["name"] + check["detail"]) for check in checks)


async def test_status_speaks_chinese_in_straight_columns_even_with_a_broken_config(start_bridge, dingtalk):
    bridge, chat = await start_bridge({"language": "zh"}), dingtalk.dm()
    await chat.text("<<error-data 401 Incorrect API key provided>>")
    await chat.next_message()
    with bridge.config_path.open("a") as file:
        file.write("\nnot = = toml\n")

    result = await run_command(
        sys.executable, "-X", "importtime", "-m", "bridge", "channel", "status", "--config", bridge.config_path
    )

    title, channels, agents, *_, machine = result.stdout.split("\n\n")
    assert "需要处理：智能体 main 被模型拒绝" in title
    assert (channels.split()[:2], "已连接" in channels, machine[:3]) == (["通道", "连接"], True, "磁盘：")
    for heading, row in (channels.splitlines(), agents.splitlines()):
        assert columns(heading) == columns(row)
    assert "pydantic" not in result.stderr
    assert (await bridge.cli("channel", "status", "--json")).json()["problems"] == ["agent main: model refused"]


@pytest.mark.parametrize(
    ("text", "locale", "language"),
    [
        ("", "en_US.UTF-8", "zh"),
        ('language = "EN"', "zh_CN.UTF-8", "en"),
        ('language = "en"\n[broken', "zh_CN.UTF-8", "en"),
        ('language = "${CHOSEN}"', "zh_CN.UTF-8", "en"),
        ("language = “zh”", "zh_CN.UTF-8", "zh"),
        ("language = 3", "C", "en"),
        (None, "zh_CN.UTF-8", "zh"),
    ],
)
def test_the_config_decides_the_language_and_the_locale_stands_in(tmp_path, monkeypatch, text, locale, language):
    monkeypatch.setenv("LC_ALL", locale)
    monkeypatch.setenv("CHOSEN", "en")
    if text is not None:
        (tmp_path / "config.toml").write_text(text)
    assert ConfigFile(tmp_path / "config.toml").language() == language


def test_status_of_a_stopped_bridge_says_so_in_chinese(tmp_path):
    (config := tmp_path / "config.toml").touch()
    result = CliRunner().invoke(main, ["channel", "status", "--config", str(config)])
    assert (result.exit_code, "dingbridge 没有在运行" in result.stderr) == (1, True)


@pytest.mark.parametrize(("language", "advice"), [("en", "Restart the bridge"), ("zh", "请重启")])
def test_status_asks_for_a_restart_while_another_version_still_runs(language, advice):
    text = status_text(language, {"version": "0.1.1", "healthy": True})
    assert "dingbridge 0.1.1" in text and advice in text


def test_init_in_a_script_speaks_and_writes_chinese_whatever_the_locale(tmp_path):
    words = ["init", "--client-id", "ding1", "--client-secret", "s", "--agent", "codex"]
    words += ["--config", str(config := tmp_path / "config.toml")]
    first, second = (CliRunner().invoke(main, words, env={"LC_ALL": "en_US.UTF-8"}) for _ in range(2))
    assert all(CHINESE.search(line) or line.startswith("  dingbridge ") for line in first.output.splitlines())
    assert (first.exit_code, tomllib.loads(config.read_text())["language"]) == (0, "zh")
    assert (second.exit_code, "已经存在" in second.stderr) == (1, True)


@pytest.mark.parametrize(("locale", "question"), [("zh_CN.UTF-8", "平台"), ("C", "Platform")])
def test_init_at_a_terminal_asks_for_the_language_and_suggests_the_locale(tmp_path, locale, question):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"\n\x04")
        environment = clean_environment(LC_ALL=locale)
        done = subprocess.run(
            [*DINGBRIDGE, "init"], stdin=terminal, capture_output=True, cwd=tmp_path, env=environment, timeout=30
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert re.search(f"语言 / Language.*{question}", done.stdout.decode(), re.DOTALL)
