"""`init` with a QR code, and what a bridge without Feishu loads."""

import asyncio
import tomllib

import pytest

from tests.support.bridge import DINGBRIDGE, run_command


async def scanned(feishu, folder, answer):
    words = ("init", "--platform", "feishu", "--qr", "--api-url", feishu.url)
    initialising = asyncio.create_task(run_command(*DINGBRIDGE, *words, cwd=folder))
    await feishu.until(lambda: feishu.calls.count("registration") > 4)
    feishu.scan = answer
    return await initialising


async def test_whoever_scans_the_code_gets_a_config_and_is_its_admin(feishu, tmp_path):
    answer = {"client_id": feishu.app_id, "client_secret": feishu.app_secret, "user_info": {"open_id": "ou_lin"}}
    result = await scanned(feishu, tmp_path, answer)
    assert (result.code, "█" in result.stdout, feishu.app_secret in result.stdout) == (0, True, False)
    channel = tomllib.loads((tmp_path / "config.toml").read_text())["channels"]["feishu"]
    assert (channel["app_id"], channel["api_url"], channel["admins"]) == (feishu.app_id, feishu.url, ["ou_lin"])
    assert feishu.app_secret in (tmp_path / ".env").read_text()


@pytest.mark.parametrize(("error", "told"), [("access_denied", "请求被拒绝"), ("expired_token", "二维码已过期")])
async def test_a_scan_that_fails_writes_nothing(feishu, tmp_path, error, told):
    result = await scanned(feishu, tmp_path, {"error": error})
    assert (result.code, told in result.stderr, list(tmp_path.glob("*.*"))) == (1, True, [])


async def test_a_bridge_that_serves_only_dingtalk_loads_no_other_platform(start_bridge):
    bridge = await start_bridge(env={"PYTHONVERBOSE": 1})
    imported = [line.split("'")[1] for line in bridge.output if line.startswith("import '")]
    assert "adapters.dingtalk.channel" in imported
    assert [name for name in imported if name.startswith(("adapters.feishu", "adapters.wecom", "cryptography"))] == []
