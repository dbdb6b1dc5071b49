"""What a plain command gains from its preset. tests/real shows that OpenCode obeys it."""

import json

import pytest

from bridge.agents.presets import PRESETS
from bridge.app.agents import plain_launcher
from bridge.settings import AcpSettings
from tests.support.projects import write

ASK = {"*": "ask"}


@pytest.fixture
def launch(tmp_path):
    def launch(command, **env):
        env = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / ".config"), **env}
        return plain_launcher(AcpSettings(command=command, cwd=tmp_path / "project", env=env), (), tmp_path)("")

    return launch


@pytest.mark.parametrize("name", PRESETS)
async def test_a_presets_own_command_is_left_as_it_is(launch, name):
    assert (await launch(PRESETS[name].command)).command == PRESETS[name].command


async def test_only_what_the_operator_left_unset_is_added(launch):
    command = (await launch("auggie --acp --permission web-fetch:deny")).command
    assert set(command[4:]) == set(PRESETS["auggie"].command[3:]) - {"--permission=web-fetch:ask-user"}
    assert (await launch("goose acp")).environment["GOOSE_MODE"] == "approve"
    assert (await launch("goose acp", GOOSE_MODE="chat")).environment["GOOSE_MODE"] == "chat"
    assert (await launch("my-agent --acp")).command == ("my-agent", "--acp")


@pytest.mark.parametrize(
    ("in_file", "in_env", "commands"),
    [
        ("not JSON", "{}", ASK),
        ('{"permission": "allow"}', '{"model": "a//b"}', ASK),
        ("{}", '{"permission": {"bash": "allow"}}', {"*": "allow"}),
        ('{"permission": {"*": "deny"}}', "{}", {"*": "deny"}),
        ('{"tools": {"bash": false}}', "{}", {"*": "deny"}),
        ('{"permission": {"bash": {"*": "allow", "rm /*": "deny", /* x */}}}', "{}", ASK | {"rm /*": "deny"}),
    ],
)
@pytest.mark.parametrize("file", [".config/opencode/opencode.jsonc", "project/opencode.json"])
async def test_opencode_asks_about_what_the_operators_rules_leave_open(
    launch, tmp_path, file, in_file, in_env, commands
):
    write(tmp_path, {file: in_file})
    started = await launch("opencode acp", OPENCODE_CONFIG_CONTENT=in_env, OPENCODE_PERMISSION='{"task": "deny"}')
    rules = json.loads(started.environment["OPENCODE_PERMISSION"])
    assert (list(rules["bas?"].items()), rules["task"]) == (list(commands.items()), "deny")
