"""The manual, in both its languages, against the code."""

import importlib
import inspect
import json
import re
import tomllib
from functools import cache
from pathlib import Path

import click
import pytest

from adapters.dingtalk.settings import DingTalkSettings
from adapters.feishu.settings import FeishuSettings
from adapters.wecom.settings import WeComSettings
from bridge.agents.presets import PRESETS
from bridge.app.cli import main
from bridge.app.config import General, HttpSettings
from bridge.app.plugins import plugins
from bridge.channel.approvals.words import plain_decision
from bridge.settings import (
    AcpSettings,
    AgentSettings,
    ChannelSettings,
    DaemonSettings,
    GroupSettings,
    HookSettings,
    Limits,
)

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
PLATFORMS = {
    DingTalkSettings: ("dingtalk.md", "cards-and-allowances.md"),
    FeishuSettings: ("feishu.md",),
    WeComSettings: ("wecom.md",),
}
MODELS = [General, HttpSettings, Limits, AcpSettings, DaemonSettings, GroupSettings, HookSettings, *PLATFORMS]
FIELDS = {key: field for model in MODELS for key, field in model.model_fields.items()}
# They look like chat commands, but are folders, HTTP paths, or the commands of Qwen Code.
NOT_OUR_COMMANDS = {"etc", "home", "root", "run", "tmp", "usr", "var", "events", "healthz", "metrics"}
NOT_OUR_COMMANDS |= {"btw", "config", "loop", "session"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def code_spans(text):
    return re.findall(r"`([^`]+)`", re.sub(r"(?ms)^```.*?^```", "", text))


def code_blocks(text, language):
    return re.findall(rf"(?ms)^```(?:{language})\n(.*?)^```", text)


def table_rows(text, heading):
    """The rows of each table whose header starts so, as lists of cells."""
    for table in re.findall(rf"^\| {re.escape(heading)}.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        yield [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()]


def key_tables(*names, heading="Key | Default"):
    """Each table of keys, as a dict from key to the default that it gives. A row may hold several of both."""
    for rows in table_rows("\n".join(map(read, names)), heading):
        table = {}
        for cell, default, *_ in rows:
            keys, defaults = re.findall(r"`(\w+)`", cell), default.replace("`", "").split(", ")
            table.update(zip(keys, defaults * len(keys) if len(defaults) == 1 else defaults, strict=True))
        yield table


def own_fields(model, base=None):
    return {key: field for key, field in model.model_fields.items() if not base or key not in base.model_fields}


def shown_default(field, unset="none"):
    if field.is_required():
        return ""
    default = field.get_default(call_default_factory=True)
    return json.dumps(default, default=str) if default or default is False else unset


def shown_defaults(fields):
    return {key: shown_default(field) for key, field in fields.items()}


@cache
def chat_commands():
    """The names and aliases that a person can type."""
    files = [path for path in ROOT.glob("bridge/**/*.py") if "@command(" in path.read_text("utf-8")]
    modules = [importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)) for path in files]
    groups = [group for module in modules for _, group in inspect.getmembers(module, inspect.isclass)]
    handlers = [handler for group in groups for handler in filter(inspect.isfunction, vars(group).values())]
    commands = [command for handler in handlers for command in getattr(handler, "commands", ())]
    return {name for command in commands if not command.is_internal for name in (command.name, *command.aliases)}


def chat_commands_in(text):
    typed = [*code_spans(text), *"".join(code_blocks(text, "text")).splitlines()]
    return {found[1] for each in typed if (found := re.match(r"/([a-z-]+)(?:\s|$)", each))} - NOT_OUR_COMMANDS


def subcommands(command):
    if not isinstance(command, click.Group):
        return {}
    context = click.Context(command)
    return {name: command.get_command(context, name) for name in command.list_commands(context)}


def cli_commands(command=main, path=()):
    if not (below := subcommands(command)):
        return {path}
    return {leaf for name, each in below.items() for leaf in cli_commands(each, (*path, name))}


def options_of(command):
    platforms = [point.load() for point in plugins("setup").values()] if command.name == "init" else []
    options = [*command.params, *(option for platform in platforms for option in platform.options)]
    return {name for option in options for name in option.opts if name.startswith("--")}


def cli_calls_in(text):
    """Each command line's subcommands, the command that they lead to, and the words that are left."""
    lines = [*code_spans(text), *"".join(code_blocks(text, "sh|console")).splitlines()]
    for line in lines:
        # The account, the image and the container have the program's name too.
        line = re.sub(r""" #.*|"[^"]*"|'[^']*'|(?:-[uo]|--tag|--name|exec) dingbridge|usermod .*""", "", line)
        for call in re.findall(r"(?:^|(?<=[\s(])|(?<=bin/))dingbridge\s+([a-z][^|&;)]*)", line):
            path, command, words = (), main, call.split()
            while words and words[0] in subcommands(command):
                path, command = (*path, words[0]), subcommands(command)[words.pop(0)]
            yield path, command, words


def keys_in(table, parent=""):
    """The names of agents, channels, groups and hooks are the operator's, and so is all under `env` and `only_if`."""
    for key, value in table.items():
        is_name = parent in ("agents", "channels", "groups", "hooks")
        if not is_name:
            yield key
        if isinstance(value, dict) and key not in ("env", "only_if"):
            yield from keys_in(value, "" if is_name else key)


def test_every_key_is_documented_with_its_default():
    general = {key: field for key, field in General.model_fields.items() if key not in ("http", "limits")}
    models = [general, own_fields(HttpSettings), own_fields(Limits), own_fields(AgentSettings)]
    models += [
        own_fields(AcpSettings, AgentSettings),
        own_fields(DaemonSettings, AgentSettings),
        own_fields(ChannelSettings),
        own_fields(GroupSettings),
    ]
    for fields, documented in zip(models, key_tables("configuration.md"), strict=True):
        assert documented == shown_defaults(fields)


@pytest.mark.parametrize("model", PLATFORMS)
def test_every_key_of_a_platform_is_documented_with_its_default(model):
    documented = {key: default for table in key_tables(*PLATFORMS[model]) for key, default in table.items()}
    expected = {*own_fields(model, ChannelSettings), *documented}
    assert documented == shown_defaults({key: field for key, field in model.model_fields.items() if key in expected})


def test_the_chinese_guide_gives_the_real_defaults():
    [documented] = key_tables("zh/setup.md", heading="配置项 | 默认值")
    assert documented == {key: shown_default(FIELDS[key], "无") for key in documented}


@every_page
def test_keys_that_a_page_sets_exist(page):
    text = page.read_text("utf-8")
    named = {found[1] for span in code_spans(text) if (found := re.match(r"([a-z_]+) = ", span))}
    for block in code_blocks(text, "toml"):
        if not block.startswith("[project."):
            named.update(keys_in(tomllib.loads(block)))
    assert named - {*FIELDS, "channels"} == set()


@pytest.mark.parametrize("name", ["zh/chat.md", "zh/setup.md", "setup.md", "deployment.md", "security.md"])
def test_keys_that_a_guide_mentions_exist(name):
    """Other pages also name fields of JSON and of log events, which look the same."""
    named = {span for span in code_spans(read(name)) if re.fullmatch(r"[a-z]+(_[a-z]+)+", span)}
    assert named - {*FIELDS, "qyapi_base", "qyapi_robot_sendmsg", "stop_grace_period"} == set()


@every_page
def test_chat_commands_that_a_page_names_exist(page):
    assert chat_commands_in(page.read_text("utf-8")) - chat_commands() == set()


@pytest.mark.parametrize("name", ["chat.md", "zh/chat.md"])
def test_every_chat_command_is_documented(name):
    assert {"help", "clear", "schedule"} < chat_commands()
    assert chat_commands() - chat_commands_in(read(name)) == set()


@every_page
def test_command_lines_that_a_page_gives_exist(page):
    for path, command, words in cli_calls_in(page.read_text("utf-8")):
        assert not (subcommands(command) and words), (*path, *words)
        assert {word for word in words if word.startswith("--")} - options_of(command) == set(), path


@pytest.mark.parametrize("name", ["operations.md", "zh/setup.md"])
def test_every_cli_command_is_documented(name):
    assert {path for path, _, _ in cli_calls_in(read(name))} == cli_commands()


def test_every_option_of_init_is_documented():
    [options], [platforms] = (table_rows(read("setup.md"), heading) for heading in ("Option", "Platform"))
    cells = [row[0] for row in options] + platforms
    assert set(re.findall(r"`(--[a-z-]+)", str(cells))) == options_of(subcommands(main)["init"])


def test_every_preset_is_documented():
    [rows] = table_rows(read("agents.md"), "`--agent`")
    assert {row[0].strip("`") for row in rows} == set(PRESETS)
    assert set(PRESETS) - {"qwen"} <= set(code_spans(read("zh/setup.md")))


def test_the_chinese_guide_quotes_what_the_bot_says():
    [rows] = table_rows(read("zh/chat.md"), "机器人说")
    texts = (ROOT / "bridge/texts/zh.toml").read_text("utf-8")
    quoted = [words for row in rows for words in re.findall("“(.+?)”", row[0])]
    assert len(quoted) >= len(rows)
    assert [words for words in quoted if words not in texts] == []


def test_the_replies_in_the_chinese_guide_settle_a_request():
    [rows] = table_rows(read("zh/chat.md"), "你回复")
    decisions = [{plain_decision(reply).command for reply in row[0].split("、")} for row in rows]
    assert decisions == [{"approve"}, {"approve-turn"}, {"deny"}, {"deny"}, {"approve"}]


def test_every_log_event_above_debug_is_documented():
    documented = set()
    for row in re.findall(r"^\|.*", "".join(page.read_text("utf-8") for page in PAGES), re.MULTILINE):
        family = ""
        for prefix, name in re.findall(r"`([a-z]*)\.([a-z_]+)`", row):
            documented.add(f"{(family := prefix or family)}.{name}")
    source = "".join(
        path.read_text("utf-8") for folder in ("bridge", "adapters") for path in ROOT.glob(f"{folder}/**/*.py")
    )
    logged = set(re.findall(r'log\.(?:info|warning|error|exception)\(\s*"([\w.]+)"', source))
    assert "turn.started" in logged
    assert logged - documented == set()


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


@pytest.mark.parametrize("name", ["README.md", "README.zh-CN.md"])
def test_the_readme_links_every_page(name):
    linked = {ROOT / path for path in re.findall(r"\]\(([\w./-]+\.md)\)", (ROOT / name).read_text("utf-8"))}
    assert set(PAGES) - linked == {ROOT / name}
