"""The manual against the code."""

import json
import re
from pathlib import Path

import pytest

from adapters.dingtalk.settings import DingTalkSettings
from bridge.app.config import General, HttpSettings
from bridge.settings import AcpSettings, AgentSettings, ChannelSettings, DaemonSettings, GroupSettings, Limits

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def key_tables(*names):
    """Each table headed "Key", as a dict from key to the default that it gives."""
    text = "\n".join((ROOT / "docs" / name).read_text("utf-8") for name in names)
    for table in re.findall(r"^\| Key \| Default.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        rows = [row.split("|")[1:3] for row in table.splitlines()]
        yield {key: default.strip(" `") for keys, default in rows for key in re.findall(r"`(\w+)`", keys)}


def own_fields(model, base=None):
    return {key: field for key, field in model.model_fields.items() if not base or key not in base.model_fields}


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
        assert list(documented) and set(documented) == set(fields)
        for key, field in fields.items():
            default = "" if field.is_required() else field.get_default(call_default_factory=True)
            shown = (
                ""
                if field.is_required()
                else json.dumps(default, default=str)
                if default or default is False
                else "none"
            )
            assert documented[key] == shown, key


def test_every_dingtalk_key_is_documented():
    documented = {key for table in key_tables("dingtalk.md", "cards-and-allowances.md") for key in table}
    assert documented - set(ChannelSettings.model_fields) == set(own_fields(DingTalkSettings, ChannelSettings))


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
