"""The table of commands, with a group of the test's own to show that one entry is all that a command needs."""

from dataclasses import replace

import pytest

from bridge.channel.commands.table import CommandTable, command
from bridge.channel.settings import CoreSettings
from tests.support.core import CHANNEL, PICTURE


class MoreCommands:
    @command("echo", aliases=["repeat"], argument=".+")
    async def echo(self, call):
        return call.typed.argument

    @command("purge", admins_only=True)
    async def purge(self, call):
        return "purged"


class KeysForTexts(CoreSettings):
    def say(self, key, /, **values):
        return key


@pytest.fixture
async def run(rig):
    """Runs a text through a table of `MoreCommands`, and gives the reply."""
    settings = KeysForTexts(rig.settings.files_dir, "en", rig.settings.limits)
    table = CommandTable([MoreCommands()], None, rig.channels, rig.core.access, rig.core.delivery, lambda: settings)
    intake, _ = await rig.working_on("first")
    (turn,) = rig.core.lanes.turns_of(intake.conversation_id)

    async def run(text, by="ann"):
        envelope = rig.envelope(text, by=by)
        await table.run(table.parse(CHANNEL, envelope), turn.conversation, replace(turn.asked_by, envelope=envelope))
        return await rig.next_text()

    return run


@pytest.mark.parametrize("name", ["/echo", "/ECHO", "／ｅｃｈｏ", "/Repeat"])
@pytest.mark.parametrize("argument", ["Qwen-Max", "My Folder\nSecond Line"])
async def test_a_name_has_any_letter_case_and_an_argument_keeps_its_own(run, name, argument):
    assert await run(f"{name} {argument}") == argument


@pytest.mark.parametrize(
    ("argument", "read_as"), [("Ｔ１２", "T12"), ("“修复登录，并算出10²（第３步）”", None), ("每天9点检查，汇报", None)]
)
async def test_full_width_digits_are_read_but_chinese_words_stay_as_typed(run, argument, read_as):
    assert await run(f"/echo {argument}") == (read_as or argument)


async def test_help_lists_from_the_table_what_its_reader_may_use(run):
    assert (await run("/help")).splitlines() == ["help_intro", "help_in_group", "/echo help.echo", "/help help.help"]
    assert "/purge help.purge" in (await run("/help", by="boss")).splitlines()
    assert [await run("/purge", by) for by in ("ann", "boss")] == ["admins_only", "purged"]


@pytest.mark.parametrize("language", ["en", "zh"])
async def test_every_command_in_help_has_its_text_and_can_be_typed(rig, language):
    rig.settings = replace(rig.settings, language=language)
    lines = [line for line in (await rig.reply_to("/help", by="boss")).splitlines() if line.startswith("/")]
    names = [line.split()[0] for line in lines]
    assert {"/new", "/stop", "/approve", "/help"} <= set(names)
    assert all(rig.host.is_command(CHANNEL, rig.envelope(name)) for name in names)


@pytest.mark.parametrize(
    "parts",
    [["/help me write this"], ["/newer"], ["/answer"], ["/retry later"], ["/stop nginx"], ["/new", PICTURE], ["同意"]],
)
async def test_what_only_looks_like_a_command_goes_to_the_agent(rig, parts):
    assert (await rig.say(*parts)).outcome == "queued"


@pytest.mark.parametrize("reference", ["T{}", "t{}", "#{}", "Ｔ{}"])
async def test_stop_takes_a_reference_however_it_is_typed(rig, reference):
    await rig.working_on("first")
    waiting = await rig.say("second")
    assert await rig.reply_to(f"/stop {reference.format(waiting.turn_id)}") == rig.ending("stopped", waiting)


async def test_a_command_whose_handler_fails_tells_its_sender(rig):
    del rig.agents["main"]
    await rig.say("/status")
    texts = await rig.unread()
    rig.failures.clear()
    assert texts
