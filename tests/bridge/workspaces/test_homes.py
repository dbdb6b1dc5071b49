"""What a private home gets from the operator's, and what may come back."""

import base64
import json
import time

import pytest

from bridge.agents.events import AgentError
from bridge.agents.presets import KNOWN_AGENTS, PRESETS, recognise
from bridge.workspaces.checks import Cause, likely_cause, problem
from bridge.workspaces.environment import sandbox_environment
from bridge.workspaces.home import copy_settings, forget_session
from bridge.workspaces.layout import Layout
from bridge.workspaces.logins import SharedLogin
from tests.support.agent_turns import until
from tests.support.projects import ALICE, BOB, files_in, write

LOGIN = ".qwen/oauth_creds.json"
FIRST = {"access_token": "a1", "refresh_token": "r1", "expiry_date": 1, "resource_url": "portal.example.com"}


def test_every_preset_is_known_by_its_command():
    for name, preset in PRESETS.items():
        assert recognise(preset.command)[0] == KNOWN_AGENTS[name]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/node/bin/qwen --acp", "qwen"),
        ("npx -y @qwen-code/qwen-code@0.24.4 --acp", "qwen"),
        ("node /lib/node_modules/@google/gemini-cli/dist/index.js --acp", "gemini"),
        ("python agent.py", None),
    ],
)
def test_a_plain_command_is_recognised(command, name):
    agent, _ = recognise(command.split())
    assert (agent.names[0] if agent.names else None) == name


def test_a_home_gets_settings_but_no_history_and_no_robots_secret(empty_site):
    site, home = empty_site, empty_site.folder / "private"
    settings = '{"url": "https://a.example", // mine\n "channels": {"team": {"clientSecret": "s"}}}'
    claude = json.dumps({"oauthAccount": {"id": 1}, "projects": {"/x": {"history": ["my question"]}}})
    write(site.home, {".qwen/settings.json": settings, ".qwen/projects/chat.jsonl": "", ".claude.json": claude})
    write(site.folder, {"outside/settings.json": "untouched"})
    home.mkdir()
    (home / ".qwen").symlink_to(site.folder / "outside")
    for name in ("qwen", "claude"):
        copy_settings(home, KNOWN_AGENTS[name], site.options())
    assert {name: json.loads((home / name).read_text()) for name in files_in(home)} == {
        ".qwen/settings.json": {"url": "https://a.example"},
        ".claude.json": {"oauthAccount": {"id": 1}},
    }
    assert (site.folder / "outside/settings.json").read_text() == "untouched"


def test_the_sandbox_inherits_the_models_variables_and_not_the_operators_tokens(empty_site):
    wanted = {"PATH": "/bin", "https_proxy": "p", "OPENAI_API_KEY": "k", "QWEN_X": "1", "TEAM_KEY": "t"}
    private = {"GITHUB_TOKEN": "g", "SSH_AUTH_SOCK": "/s", "AWS_SECRET_ACCESS_KEY": "a", "QWEN_HOME": "/q"}
    options = empty_site.options(environment=wanted | private, env={"MINE": "m"})
    inside = sandbox_environment(options, KNOWN_AGENTS["qwen"], empty_site.folder, '{"envKey": "TEAM_KEY"}')
    assert inside == wanted | {"MINE": "m", "HOME": str(empty_site.folder)}


def test_forgetting_removes_one_session_and_follows_no_link(empty_site):
    home, outside = empty_site.folder / "private", empty_site.folder / "outside"
    write(home / ".qwen", {"projects/p/chats/s-1.jsonl": "", "projects/p/chats/s-12.jsonl": "", "tmp/s-1/x": ""})
    write(outside, {"s-1.jsonl": ""})
    for link in ("debug", "projects/elsewhere"):
        (home / ".qwen" / link).symlink_to(outside)
    forget_session(home, KNOWN_AGENTS["qwen"], empty_site.options(sandbox=True), "s-1")
    assert (files_in(home), files_in(outside)) == ([".qwen/projects/p/chats/s-12.jsonl"], ["s-1.jsonl"])


class Team:
    """The operator's login and two private homes."""

    def __init__(self, site):
        self.site, self.layouts = site, [Layout(site.root, owner.key("main")) for owner in (ALICE, BOB)]
        self.files = [home / LOGIN for home in (site.home, *(layout.home for layout in self.layouts))]
        self.operators, self.alices, self.bobs = self.files

    def login(self):
        return SharedLogin(self.site.root, self.site.options(command=("qwen",), sandbox=True))

    async def log_in(self, values):
        write(self.site.home, {LOGIN: json.dumps(values)})
        for layout in self.layouts:
            layout.home.mkdir(parents=True)
            layout.given_logins.mkdir()
            await self.login().give(layout)

    def renew(self, file, values):
        file.with_suffix(".new").write_text(json.dumps(values))
        file.with_suffix(".new").replace(file)

    async def is_refused(self, number):
        """A turn in that workspace, in which the provider refuses the login."""
        with pytest.raises(AgentError):
            async with self.login().kept_fresh(self.layouts[number]):
                raise AgentError("login", "refused")

    def logins(self):
        return [json.loads(file.read_text()) for file in self.files]


@pytest.fixture
def team(empty_site):
    return Team(empty_site)


async def test_a_renewed_login_reaches_everyone_during_the_turn_but_a_changed_endpoint_does_not(team):
    await team.log_in(FIRST)
    second = FIRST | {"access_token": "a2", "refresh_token": "1//r2", "expiry_date": 2}
    async with team.login().kept_fresh(team.layouts[0]):
        team.renew(team.alices, second | {"resource_url": "other.example.com", "command": "sh"})
        await until(lambda: team.logins() == [second] * 3)
    assert team.operators.stat().st_mode & 0o777 == 0o600

    third = second | {"access_token": "a3"}
    team.renew(team.bobs, third)
    await team.login().give(team.layouts[0])
    assert team.logins() == [third] * 3


async def test_the_operators_new_login_wins(team):
    await team.log_in(FIRST)
    team.renew(team.alices, FIRST | {"access_token": "alices"})
    team.renew(team.operators, newer := FIRST | {"access_token": "operators"})
    async with team.login().kept_fresh(team.layouts[0]):
        assert team.logins()[:2] == [newer] * 2


async def test_tokens_that_are_not_due_are_replaced_only_if_a_colleagues_login_is_refused(team):
    await team.log_in(first := FIRST | {"expiry_date": (time.time() + 3600) * 1000})
    team.renew(team.alices, early := first | {"access_token": "early"})
    await team.is_refused(0)
    assert team.logins() == [first, early, first]
    await team.login().give(team.layouts[0])
    await team.is_refused(1)
    assert team.logins() == [early] * 3


async def test_the_last_real_tokens_come_back_when_made_up_ones_are_refused(team):
    await team.log_in(FIRST)
    for made_up in ("one", "two"):
        team.renew(team.alices, FIRST | {"access_token": made_up, "refresh_token": made_up})
        await team.login().give(team.layouts[1])
    await team.is_refused(1)
    assert team.logins() == [FIRST] * 3

    team.renew(team.operators, newer := FIRST | {"access_token": "operators"})
    await team.is_refused(1)
    assert team.logins() == [newer] * 3


def web_token(subject):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'sub': subject}).encode()).decode()}.signature"


@pytest.mark.parametrize("token", ["$(touch x)", "https://other.example.com", "", None, {"a": 1}, web_token("other")])
async def test_what_is_no_token_of_the_same_account_does_not_spread(team, token):
    first = FIRST | {"access_token": web_token("operator") if str(token).startswith("e30") else "a1"}
    await team.log_in(first)
    team.renew(team.alices, first | {"access_token": token})
    await team.login().give(team.layouts[0])
    assert team.logins() == [first] * 3


async def test_a_login_that_is_a_link_is_not_read(team):
    await team.log_in(FIRST)
    write(team.site.folder, {"other.json": json.dumps(FIRST | {"access_token": "private"})})
    team.alices.unlink()
    team.alices.symlink_to(team.site.folder / "other.json")
    await team.login().give(team.layouts[0])
    assert team.logins() == [FIRST] * 3


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"proc/sys/user/max_user_namespaces": "0\n"}, Cause.NAMESPACES_OFF),
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, Cause.APPARMOR),
        ({".dockerenv": ""}, Cause.CONTAINER),
        ({}, Cause.REFUSED),
    ],
)
def test_the_cause_of_a_refusal_is_read_from_the_machine(tmp_path, files, cause):
    write(tmp_path, files)
    assert likely_cause(tmp_path) is cause


async def test_a_missing_or_failing_bwrap_is_a_problem_with_a_fix(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install bubblewrap" in (await problem()).fix
    write(tmp_path, {"bwrap": "#!/bin/sh\necho no permissions >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    assert (await problem()).detail == "no permissions"
    monkeypatch.setattr("sys.platform", "darwin")
    assert (await problem()).cause is Cause.NOT_LINUX
