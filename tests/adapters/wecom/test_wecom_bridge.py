"""What only the real process can show: buttons, names of files, a crash, and `init`."""

import sys

import pytest
import pytest_asyncio
from click.testing import CliRunner

from adapters.wecom import registration
from bridge.app.config import load_config
from bridge.app.setup.account import RegistrationError
from bridge.app.setup.command import init
from tests.contract.drivers.wecom import Driver
from tests.contract.stage import staged
from tests.support.bridge import run_command, shares_bridge
from tests.support.people import Exchange, digests
from tests.support.pictures import picture
from tests.support.wecom import GROUP, item


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    async with Driver() as platform, staged(platform, live_interval=0.05) as stage:
        await stage.start()
        stage.wecom = platform.wecom
        yield stage


@shares_bridge
async def test_buttons_follow_the_whole_request_and_only_the_asker_settles_it_once(stage):
    chat, command = stage.wecom.chat("person0", GROUP), "rm -r *tmp* <!-- x --> [a](b) " + "y" * 2000
    await chat.say(f"<<ask {command}>>")
    request, card = await chat.next(), await chat.next()
    assert command in request.text
    assert [button["key"] for button in card.card["button_list"]][::3] == ["approve", "deny"]
    refused = await stage.wecom.chat("person1", GROUP).click(card, "approve")
    assert (refused["userids"], refused["template_card"]["button_list"]) == (["person1"], card.card["button_list"])
    assert "✓ Approve" in str(await chat.click(card, "approve"))
    assert (await chat.next()).text.endswith(": once")
    assert "no longer open" in str(await chat.click(card, "deny"))
    assert all(message.finished for message in chat.messages)


@shares_bridge
async def test_a_question_is_answered_by_button_and_by_word_if_its_card_is_refused(stage):
    chat = stage.wecom.chat("person2")
    await chat.say("<<question Which?|Red|Blue>>")
    assert "2. Blue" in (await chat.next()).text
    await chat.click(await chat.next(), "2")
    assert (await chat.next()).text == "answers: Blue"
    await stage.bridge.wait_log("turn.ended", len(stage.bridge.events("turn.started")))
    await chat.say("<<hold card>><<question Which?|Red|Blue>>")
    await stage.wecom.until(lambda: not chat.messages[-1].finished)
    stage.wecom.fail(["aibot_respond_msg"], 40008, skip=1)
    stage.wecom.fail(["aibot_send_msg"], 40008)
    stage.agent.release("card")
    await stage.bridge.wait_log("card.failed")
    await chat.say("1")
    assert "answers: Red" in [(await chat.next()).text for _ in range(3)]


@shares_bridge
async def test_a_quoted_picture_and_a_files_name_reach_the_agent(stage):
    wecom, chat = stage.wecom, stage.wecom.chat("person3")
    await chat.send(item("text", content="<<say seen>>") | {"quote": item("image", **wecom.host(picture()))})
    assert (await chat.next()).text == "seen"
    assert Exchange(stage.prompts_with("say seen")[0], []).images == digests(picture())
    await chat.send(item("text", content="<<say read>>") | {"quote": item("file", **wecom.host(b"a,b", "季度 1.csv"))})
    assert (await chat.next()).text == "read"
    copy = Exchange(stage.prompts_with("say read")[0], []).copy_of("[File 1]")
    assert copy.name.endswith("-季度 1.csv") and copy.read_bytes() == b"a,b"


@shares_bridge
async def test_a_bubble_left_open_by_a_crash_says_what_happened(stage):
    chat = stage.wecom.chat("person4")
    await chat.say("<<say so far>><<hold crash>>")
    await stage.wecom.until(lambda: chat.messages and chat.messages[0].text == "so far")
    await stage.recorded(stage.wecom.chat("person5").say("/help"), "command.received")  # A later commit.
    await stage.kill()
    await stage.start()
    assert "was not run again" in (await chat.next()).text
    assert len(chat.messages) == 1


async def test_init_makes_a_robot_from_a_scanned_code_without_connecting(wecom, tmp_path):
    wecom.is_scanned = True
    options = ("--qr", "--qr-url", wecom.url, "--ws-url", wecom.ws_url, "--config", tmp_path / "config.toml")
    result = await run_command(sys.executable, "-m", "bridge", "init", "--platform", "wecom", *options)
    assert result.code == 0 and f"{wecom.url}/scan" in result.stdout, result.stderr
    [channel] = load_config(tmp_path / "config.toml").channels.values()
    assert (channel.bot_id, channel.secret.get_secret_value()) == ("aibOne", wecom.robots["aibOne"])
    assert (channel.ws_url, wecom.connections) == (wecom.ws_url, 0)


def test_init_takes_pasted_credentials(tmp_path):
    words = ["--platform", "wecom", "--bot-id", "aib1", "--config", str(tmp_path / "config.toml")]
    assert CliRunner().invoke(init, [*words, "--secret", "s", "--ws-url", "https://x.test"]).exit_code == 2
    assert CliRunner().invoke(init, words, input="pasted-secret\n").exit_code == 0
    [channel] = load_config(tmp_path / "config.toml").channels.values()
    assert (channel.type, channel.secret.get_secret_value()) == ("wecom", "pasted-secret")


async def test_a_code_that_nobody_scans_expires(wecom, monkeypatch):
    monkeypatch.setattr(registration, "POLL_INTERVAL", 0.01)
    monkeypatch.setattr(registration, "CODE_LIFETIME", 0.05)
    with pytest.raises(RegistrationError, match="expired"):
        await registration.register(wecom.url, lambda address: None)


async def test_the_command_line_loads_nothing_but_the_setup():
    code = "import sys, bridge.app.setup.command, adapters.wecom.setup; print(*sys.modules)"
    loaded = (await run_command(sys.executable, "-c", code)).stdout.split()
    assert [name for name in loaded if name.startswith(("adapters.wecom.", "cryptography"))] == [
        "adapters.wecom.texts",
        "adapters.wecom.setup",
    ]
