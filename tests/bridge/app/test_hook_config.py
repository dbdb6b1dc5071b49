import json
import re

import pytest

from bridge.app.config import load_config
from bridge.app.config_file import ConfigError
from bridge.app.hooks import _limit_reached
from bridge.settings import HookSettings
from tests.support.bridge import as_toml, merged
from tests.support.hooks import TOKEN, hook_to
from tests.test_manual import key_tables

VALID = {
    "agents": {"main": {"type": "daemon", "url": "http://127.0.0.1:1"}},
    "channels": {"team": {"type": "web", "agent": "main"}},
    "hooks": {"ci": hook_to(group="g")},
}


def load(folder, overrides):
    (folder / "config.toml").write_text(as_toml(merged(VALID, overrides)))
    return load_config(folder / "config.toml")


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        ({"hooks": {"ci": {"token": None}}}, "hooks.ci.token: is missing"),
        ({"hooks": {"ci": {"user": "ann"}}}, "hooks.ci: give either a user or a group"),
        ({"hooks": {"ci": {"promt": "x"}}}, "hooks.ci.promt: unknown key; did you mean prompt?"),
        ({"hooks": {"ci": {"channel": "other"}}}, "hooks.ci.channel: must name one of the channels: team"),
        ({"hooks": {"ci": {"agent": "other"}}}, "hooks.ci.agent: must name one of the agents"),
        ({"hooks": {"a/b": hook_to(user="ann")}}, "hooks.a/b: its name is part of a URL"),
        ({"http": {"token": TOKEN}}, "hooks.ci.token: is also the token under [http]"),
        ({"timezone": "Beijing"}, "timezone: must name a time zone"),
        ({"timezone": "Asia"}, "timezone: must name a time zone"),
    ],
)
def test_a_mistake_is_refused_by_its_key(tmp_path, overrides, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        load(tmp_path, overrides)


def test_a_condition_may_be_written_as_nested_tables(tmp_path):
    config = load(tmp_path, {"hooks": {"ci": {"only_if": {"run": {"state": ["a", "b"], "is_retry": False}}}}})
    assert config.general.hooks["ci"].only_if == {"run.state": ("a", "b"), "run.is_retry": ("false",)}


@pytest.mark.parametrize(
    ("ages", "expected"),
    [([4000, 100], None), ([3000, 100], ("per_hour", 600)), ([80_000, 3000, 100], ("per_day", 6400))],
)
def test_a_caller_is_told_how_long_a_limit_holds(ages, expected):
    hook = HookSettings(**hook_to(group="g", per_hour=2, per_day=3))
    assert _limit_reached(hook, [-age for age in ages], 0, 0) == expected


def test_every_key_of_a_hook_is_documented_with_its_default():
    [documented] = key_tables("automation.md")
    defaults = {
        key: "" if field.is_required() else json.dumps(field.get_default(call_default_factory=True) or None)
        for key, field in HookSettings.model_fields.items()
    }
    assert documented == {key: default.replace("null", "none") for key, default in defaults.items()}
