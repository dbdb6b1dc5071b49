import asyncio
import json
import stat
import tomllib

import pytest
from click.testing import CliRunner
from dotenv import dotenv_values

from bridge.agents.presets import PRESETS
from bridge.app.setup.command import init
from bridge.settings import AcpSettings

PASTED = ("--client-id", "dingabc123", "--client-secret", " s3cret-_ ")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unset = {"DINGBRIDGE_CONFIG": None, "DINGTALK_CLIENT_SECRET": None}
    return lambda *words, answers="", **env: CliRunner().invoke(init, words, input=answers, env=unset | env)


def written(folder):
    return tomllib.loads((folder / "config.toml").read_text()), dotenv_values(folder / ".env")


async def test_a_scanned_code_gives_a_config_that_runs(make_bridge, dingtalk):
    bridge = make_bridge()
    bridge.config_path.unlink()
    dingtalk.switches.poll_interval = 0.02
    dingtalk.fail("registration_poll")
    urls = ("--api-url", dingtalk.url, "--oapi-url", dingtalk.oapi_url)
    command = " ".join(map(str, bridge.agent.command()))
    initialising = asyncio.create_task(
        bridge.cli("init", "--qr", "--command", command, "--allow-user", "user001", *urls)
    )
    registration = await dingtalk.registration()
    await dingtalk.until(lambda: len(dingtalk.calls_to("registration_poll")) > 2)
    registration.fail("a first try on the phone went wrong")
    polls = len(dingtalk.calls_to("registration_poll"))
    await dingtalk.until(lambda: len(dingtalk.calls_to("registration_poll")) > polls + 1)
    registration.approve(dingtalk.robot)
    result = await initialising
    assert result.code == 0
    assert registration.url in result.stdout
    assert "█" in result.stdout
    assert dingtalk.calls_to("registration_init")[0].body == {"source": "DING_DWS_CLAW"}
    assert dingtalk.robot.client_secret not in result.stdout + result.stderr + bridge.config_path.read_text()

    # The scripted agent writes its records outside the workspace, which the sandbox would hide.
    config = bridge.config_path.read_text().replace(
        'type = "acp"', 'type = "acp"\nworkspace = "shared"\nsandbox = false'
    )
    bridge.config_path.write_text(f'{config}[http]\nlisten = "127.0.0.1:0"\n')
    await bridge.start()
    await dingtalk.dm().text("<<say hello>>")
    assert (await dingtalk.next_message()).text == "hello"


async def test_an_expired_code_writes_nothing(make_bridge, dingtalk):
    bridge = make_bridge()
    bridge.config_path.unlink()
    dingtalk.switches.poll_interval = 0.02
    dingtalk.fail("registration_poll", body={"errcode": 0, "status": "EXPIRED"})
    result = await bridge.cli("init", "--language", "en", "--qr", "--oapi-url", dingtalk.oapi_url)
    assert (result.code, "expired" in result.stderr) == (1, True)
    assert not bridge.config_path.exists()
    assert not (bridge.folder / ".env").exists()


@pytest.mark.parametrize("agent", PRESETS)
def test_each_preset_is_a_valid_agent_and_the_secret_is_private(run, tmp_path, agent):
    assert run(*PASTED, "--agent", agent).exit_code == 0
    config, env = written(tmp_path)
    settings = AcpSettings(**config["agents"]["main"])
    assert (settings.command, settings.env) == (PRESETS[agent].command, dict(PRESETS[agent].env))
    assert settings.cwd == tmp_path / "workspace"
    assert env == {"DINGTALK_CLIENT_SECRET": "s3cret-_"}
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600


def test_it_asks_for_what_is_missing_and_obeys_the_config_variable(run, tmp_path):
    result = run(answers="\ndingabc123\ns3cret\nopencode\nboss\n", DINGBRIDGE_CONFIG="bot/config.toml")
    assert (result.exit_code, "s3cret" in result.output) == (0, False)
    config, env = written(tmp_path / "bot")
    assert config["channels"]["dingtalk"]["client_id"] == "dingabc123"
    assert config["channels"]["dingtalk"]["admins"] == ["boss"]
    assert (config["agents"]["main"]["command"][0], env["DINGTALK_CLIENT_SECRET"]) == ("opencode", "s3cret")


@pytest.mark.parametrize(
    ("words", "advice"),
    [((), ["approve CODE --admin"]), (("--allow-user", "*"), ["/whoami"]), (("--admin", "boss"), [])],
)
def test_with_no_admin_it_says_how_to_become_one(run, words, advice):
    output = run(*PASTED, "--language", "en", *words).output
    assert [each for each in ("approve CODE --admin", "/whoami") if each in output] == advice


def test_codex_is_told_to_use_an_api_key_and_cursor_is_not_offered(run, tmp_path):
    assert run(*PASTED, "--agent", "cursor").exit_code == 2
    assert run(*PASTED, "--agent", "codex").exit_code == 0
    assert json.loads(written(tmp_path)[0]["agents"]["main"]["env"]["DEFAULT_AUTH_REQUEST"]) == {"methodId": "api-key"}


def test_paths_in_a_command_still_lead_to_their_files(run, tmp_path):
    for name in ("agent.js", "acp"):
        (tmp_path / name).touch()
    assert run(*PASTED, "--config", "bot/config.toml", "--command", "bin/node agent.js acp").exit_code == 0
    command = written(tmp_path / "bot")[0]["agents"]["main"]["command"]
    assert command == [str(tmp_path / "bin/node"), str(tmp_path / "agent.js"), "acp"]


@pytest.mark.parametrize(("exported", "warned"), [("older", True), ("s3cret-_", False)])
def test_it_warns_when_the_environment_would_override_the_new_secret(run, exported, warned):
    result = run(*PASTED, DINGTALK_CLIENT_SECRET=exported)
    assert (result.exit_code, "unset DINGTALK_CLIENT_SECRET" in result.output) == (0, warned)


@pytest.mark.parametrize("name", ["config.toml", ".env"])
def test_it_overwrites_nothing(run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert run(*PASTED).exit_code == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(
    "words",
    [
        (),
        ("--client-id", "dingabc123"),
        ("--client-id", "dingabc123", "--client-secret", "two\nlines"),
        (*PASTED, "--qr"),
        (*PASTED, "--no-such-option"),
        (*PASTED, "--cwd", "."),
        (*PASTED, "--cwd", ".."),
        (*PASTED, "--agent", "qwen", "--command", "x"),
        (*PASTED, "--command", "'open"),
        (*PASTED, "--api-url", "example"),
    ],
)
def test_wrong_usage_exits_with_2_and_writes_nothing(run, tmp_path, words):
    assert run(*words).exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_it_asks_which_platform(run, tmp_path):
    assert run(answers="feishu\ncli_abc\ns3cret\n\n\n").exit_code == 0
    config, env = written(tmp_path)
    channel = config["channels"]["feishu"]
    assert (channel["type"], channel["app_id"], channel["app_secret"]) == ("feishu", "cli_abc", "${FEISHU_APP_SECRET}")
    assert env == {"FEISHU_APP_SECRET": "s3cret"}


def test_one_platform_does_not_take_the_options_of_another(run, tmp_path):
    assert run("--platform", "feishu", *PASTED).exit_code == 2
    assert list(tmp_path.iterdir()) == []
