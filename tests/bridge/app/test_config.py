import re
from pathlib import Path
from typing import Literal

import pytest
from pydantic import ValidationError

from bridge.app.config import load_config
from bridge.app.config_file import ConfigError, ConfigFile
from bridge.settings import ChannelSettings
from tests.support.bridge import DINGBRIDGE, run_command

EXAMPLE = (Path(__file__).parents[3] / "config.example.toml").read_text("utf-8")
WEBHOOK = "https://robot.example/send?access_token=s3cret/"
DAEMON = '[agents.open]\ntype = "daemon"\nurl = "http://127.0.0.1:4170"\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.delenv("DINGTALK_CLIENT_SECRET", raising=False)
    (tmp_path / "workspace").mkdir()
    (tmp_path / ".env").write_text("DINGTALK_CLIENT_SECRET=s3cret-value\n")

    def write(old="", new="", *, text=EXAMPLE, encoding="utf-8"):
        assert old in text
        (tmp_path / "config.toml").write_bytes(text.replace(old, new, 1).encode(encoding))
        return tmp_path / "config.toml"

    return write


def test_the_example_loads_with_paths_that_start_at_the_file(write, tmp_path):
    config = load_config(write())
    assert (config.general.state_dir, config.agents["main"].cwd) == (tmp_path / "state", tmp_path / "workspace")
    assert config.channels["team"].client_secret.get_secret_value() == "s3cret-value"


def test_the_example_loads_with_every_option_uncommented(write, monkeypatch):
    for name in ("DINGBRIDGE_HTTP_TOKEN", "OPENAI_API_KEY", "QWEN_SERVER_TOKEN"):
        monkeypatch.setenv(name, "value")
    monkeypatch.setenv("DINGBRIDGE_ALERT_WEBHOOK", WEBHOOK)
    config = load_config(write(text=re.sub(r"(?m)^# (?=\w+ = |\[)", "", EXAMPLE)))
    assert (list(config.agents), list(config.channels)) == (["main", "daemon"], ["team", "browser"])


def test_a_file_as_people_save_and_type_it_works(write, tmp_path):
    text = EXAMPLE.replace('["user001"]', '[12345, " 0678 "]', 1).replace('["qwen", "--acp"]', '"./bin/my-agent --acp"')
    text = text.replace('["cidGroup1=="]', '"cidGroup1=="').replace("\n", "\r\n")
    (tmp_path / ".env").write_bytes('\ufeffexport DINGTALK_CLIENT_SECRET="s3cret$value "\r\n'.encode())
    config = load_config(write(text=text, encoding="utf-8-sig"))
    team = config.channels["team"]
    assert (team.allow_users, team.allow_groups) == (("12345", "0678"), ("cidGroup1==",))
    assert team.client_secret.get_secret_value() == "s3cret$value"
    assert config.agents["main"].command == (str(tmp_path / "bin/my-agent"), "--acp")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("client_id =", "clientId =", "channels.team.clientId: unknown key; did you mean client_id?"),
        ("listen =", "listne =", "http.listne: unknown key; did you mean listen?"),
        ("[channels.team]", "[channel.team]", "channel: unknown key; did you mean channels?"),
        ("[channels.team]", "[channels]", "channels: give each one a table of its own"),
        (
            'agent = "main"',
            'agent = "main"\nlanguage = "en"',
            "channels.team.language: unknown key here; it belongs at the top",
        ),
        ('agent = "main"', "", "channels.team.agent: is missing"),
        ('agent = "main"', 'agent = "mian"', "channels.team.agent: must name one of the agents: main"),
        ('agent = "main"', 'agent = "main"\napprovers = "admins"', "list someone in admins"),
        ('type = "acp"', 'type = "apc"', 'agents.main.type: must be "acp" or "daemon"'),
        ('language = "zh"', 'alert_webhook = "s3cret"', "alert_webhook: must be an absolute URL"),
        ('language = "zh"', 'alert_webhook = "https://robot:s3cret/"', "alert_webhook: must be an absolute URL"),
        ('language = "zh"', 'language = "cn"', "language: must be 'zh' or 'en'"),
        ('language = "zh"', "language = “zh”", "There is a left double quotation mark there"),
        ('language = "zh"', 'language =\u00a0"zh"', "There is a no-break space there"),
        ("# Copy", "```toml\n# Copy", "Remove the ``` lines"),
        ('["user001"]', "[0123]", "ids need straight quotes"),
        ('["user001"]', "[1.5e10]", "channels.team.allow_users: put it in quotes"),
        ('"${DINGTALK_CLIENT_SECRET}"', '"${MISSING_NAME}"', "channels.team.client_secret: MISSING_NAME is not set"),
        ('"${DINGTALK_CLIENT_SECRET}"', '" "', "channels.team.client_secret: must not be empty"),
        ('["user001"]', '"user001, user002"', "channels.team.allow_users: give each its own quotes"),
        ('agent = "main"', 'agent = "main"\nadmins = ["*"]', "must name each admin"),
        ('["qwen", "--acp"]', '[""]', "agents.main.command: must start with a program"),
        ('cwd = "workspace"', 'cwd = "~no-such-account"', "agents.main.cwd: starts with"),
        ('type = "acp"', 'type = "acp"\nurl = "http://x"', 'it belongs under an agent with type = "daemon"'),
        ('state_dir = "state"', 'state_dir = "."', "state_dir: must be a folder of its own"),
        ('agent = "main"', 'agent = "main"\napi_url = "http://localhost:99999"', "api_url: Port out of range"),
        ('"127.0.0.1:8765"', "8765", "http.listen: must be a host and a port"),
        ("127.0.0.1:8765", "127.0..1:8765", "http.listen: must be a host and a port"),
        ("127.0.0.1:8765", "[:::]:8765", "http.listen: must be a host and a port"),
        ("127.0.0.1:8765", "127.0.0.1:87650", "http.listen: must be a host and a port"),
        ("[http]", '[http]\npublic_url = "bridge.example.com"', "http.public_url: must be an absolute URL"),
        (
            'cwd = "workspace"',
            'cwd = "workspace"\nfile_access = "url"',
            'file_access: "url" needs an absolute public_url',
        ),
        ("[channels.team]", f"{DAEMON}[channels.team]", "agents.open.token: is missing, so the sandboxed agents.main"),
        (
            "[channels.team]",
            f'{DAEMON}token = "t"\npicture_budget = {48 << 20}\n[channels.team]',
            "agents.open.picture_budget: must be at most 49283072",
        ),
        (
            'agent = "main"',
            'agent = "main"\nagent_commands = ["stats", "/Config"]',
            "agent_commands: /Config would let",
        ),
        ('cwd = "workspace"', 'cwd = "nowhere"', "is not a folder"),
        ('cwd = "workspace"', 'cwd = "."', "agents.main.cwd: contains state_dir"),
        ('state_dir = "state"', 'state_dir = "workspace/deep/state"', "agents.main.cwd: contains state_dir"),
    ],
)
def test_a_mistake_gets_one_line_with_the_key_and_the_fix(write, old, new, expected):
    with pytest.raises(ConfigError) as refusal:
        load_config(write(old, new))
    assert expected in str(refusal.value)
    assert "\n" not in str(refusal.value)
    assert "s3cret" not in str(refusal.value)


def test_a_daemon_needs_no_token_where_no_agent_is_sandboxed(write):
    assert (
        load_config(write("[channels.team]", f"sandbox = false\n{DAEMON}[channels.team]")).agents["open"].token is None
    )


def test_a_workspace_that_holds_the_secrets_is_refused(write, tmp_path):
    text = EXAMPLE.replace('"state"', f'"{tmp_path.parent}/elsewhere"').replace('"workspace"', '"."')
    with pytest.raises(ConfigError, match=r"contains \.env"):
        load_config(write(text=text))
    (tmp_path / ".env").unlink()
    with pytest.raises(ConfigError, match="contains this file, which holds a secret"):
        load_config(write("${DINGTALK_CLIENT_SECRET}", "inline", text=text))


def test_the_alert_webhook_is_kept_as_written_and_is_a_secret(write, tmp_path):
    config = load_config(write('language = "zh"', f'alert_webhook = "{WEBHOOK}"'))
    assert config.general.alert_webhook.get_secret_value() == WEBHOOK
    assert "s3cret" not in repr(config.general)
    assert config.secret_variables({"HOOK": WEBHOOK, "HOME": "/home/me"}) == {"HOOK"}


def test_an_adapters_choices_are_found_in_lists_and_optional_keys():
    class Custom(ChannelSettings):
        domain: Literal["feishu", "Lark"] | None = None
        kinds: tuple[Literal["text", "image"], ...] = ()
        unit: Literal["mb", "MB"] = "mb"

    custom = Custom(type="custom", agent="Main", domain=" LARK ", kinds=["Image"], unit="MB")
    assert (custom.agent, custom.domain, custom.kinds, custom.unit) == ("Main", "Lark", ("image",), "MB")
    with pytest.raises(ValidationError, match="unit"):
        Custom(type="custom", agent="main", unit="Mb")


async def test_choices_are_accepted_in_any_letter_case(make_bridge, dingtalk):
    bridge = make_bridge({"language": "EN", "log_level": "Info"})
    bridge.config["agents"]["main"] |= {"type": "ACP", "file_access": "Path"}
    bridge.config["channels"]["team"] |= {"type": "DingTalk", "busy": "STEER", "reply": "Markdown"}
    bridge.configure({})
    await bridge.start(connections=2)
    await dingtalk.dm().text("/help")
    assert "starts a new conversation" in (await dingtalk.next_message()).text
    status = (await bridge.cli("channel", "status", "--json")).json()
    assert (status["agents"]["main"]["type"], status["channels"]["team"]["type"]) == ("acp", "dingtalk")


def test_one_robot_in_two_channels_is_refused_unless_one_is_disabled(write):
    twin = EXAMPLE + '[channels.twin]\ntype="dingtalk"\nagent="main"\nclient_id="dingabc123"\nclient_secret="x"\n'
    with pytest.raises(ConfigError, match="the same robot"):
        load_config(write(text=twin))
    for off in ("false", '"false"', "0"):
        assert list(load_config(write(text=f"{twin}enabled = {off}")).channels) == ["team"]


def test_an_empty_file_is_told_what_to_add(write):
    with pytest.raises(ConfigError, match="agents: there is none; add a table"):
        load_config(write(text=""))


def test_state_dir_is_found_in_a_broken_file(write, tmp_path):
    assert ConfigFile(write("[http]", "[http")).state_dir() == tmp_path / "state"


async def test_the_command_exits_2_with_no_traceback(write):
    result = await run_command(*DINGBRIDGE, "run", "--config", write(encoding="utf-16"))
    assert (result.code, result.stderr.count("\n"), "save it as UTF-8" in result.stderr) == (2, 1, True)
