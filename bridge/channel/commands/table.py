"""The table of chat commands: telling one from words, running it, and listing it in `/help`.

To add a command, put `@command(...)` on a method of one of the groups in this folder, and write its line in the
`[help]` table of both languages' texts. The method returns what its caller is told.
"""

import inspect
import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import structlog

from bridge.channel.access import Access
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.settings import CoreSettings, CurrentSettings
from bridge.model import Envelope, StoreError, only_words
from bridge.records import Message
from bridge.store.records import Conversation
from bridge.tasks import report_failure

log = structlog.get_logger()

TURN_REFERENCE = r"#?[Tt]?([0-9]{1,18})"
_TYPED = re.compile(r"[/／]\s*(\S{1,40})\s*(.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ParsedCommand:
    """A message that may be a command. `requests` are the ids of the open requests that a decision could mean.

    One that `is_also_prompt` is queued for the agent too, as a "no" with its reason is. With `starts_planning`,
    the conversation only plans from that prompt on.
    """

    channel: str
    envelope: Envelope
    name: str
    argument: str = ""
    requests: tuple[str, ...] = ()
    is_also_prompt: bool = False
    starts_planning: bool = False

    @property
    def turn_id(self) -> int | None:
        reference = re.fullmatch(TURN_REFERENCE, self.argument)
        return int(reference[1]) if reference else None


@dataclass(frozen=True, slots=True)
class CommandCall:
    """A recorded command, as its handler gets it."""

    typed: ParsedCommand
    conversation: Conversation
    message: Message
    settings: CoreSettings
    is_from_admin: bool

    def say(self, key: str, /, **values: object) -> str:
        return self.settings.say(key, **values)


Handler = Callable[[Any, CommandCall], Awaitable[str]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True, slots=True)
class Command:
    """One entry of the table."""

    name: str
    aliases: Sequence[str] = ()
    # A pattern for all that follows the name. A message that it does not match goes to the agent.
    argument: str = ""
    # Whole messages that mean the command, with no slash.
    words: Sequence[str] = ()
    admins_only: bool = False
    # It takes effect before its sender's next message is recorded.
    in_order: bool = False
    # It is ours even if `agent_commands` lists a command of the same name.
    is_reserved: bool = False
    ends_conversation: bool = False
    # Otherwise a second run would do more, so it is not run again after a crash.
    is_repeatable: bool = True
    # Nobody can type it, and `/help` leaves it out. Only a reply in plain words leads to it.
    is_internal: bool = False
    # Otherwise a message with an attachment is no command, and goes to the agent.
    takes_attachments: bool = False
    # Runs before the message is recorded. It may add to what was parsed, or give None if this is no command after all.
    refine: Callable[[Any, ParsedCommand], Awaitable[ParsedCommand | None]] | None = None
    # Whether `/help` lists it for this caller.
    works: Callable[[Any, CommandCall], bool] = lambda _group, _call: True


def command(name: str, **options: Any) -> Callable[[H], H]:
    """Makes a method the handler of a command. `options` are the fields of `Command`."""

    def register(handler: H) -> H:
        handler.__dict__.setdefault("commands", []).insert(0, Command(name, **options))
        return handler

    return register


@dataclass(frozen=True, slots=True)
class _Entry:
    command: Command
    group: object
    handler: Handler


class CommandTable:
    """`plain_words` recognises a command that is written without a slash, such as a reply to a request."""

    def __init__(
        self,
        groups: Sequence[object],
        plain_words: Callable[[str, Envelope], Awaitable[ParsedCommand | None]],
        channels: Channels,
        access: Access,
        delivery: Delivery,
        settings: CurrentSettings,
    ) -> None:
        self._plain_words = plain_words
        self._channels = channels
        self._access = access
        self._delivery = delivery
        self._settings = settings
        self._entries = {
            each.name: _Entry(each, group, handler)
            for group in (*groups, self)
            for handler in filter(inspect.isfunction, vars(type(group)).values())
            for each in getattr(handler, "commands", ())
        }
        typeable = [entry.command for entry in self._entries.values() if not entry.command.is_internal]
        self._typeable = {word: each for each in typeable for word in (each.name, *each.aliases)}
        self._words = {word: each for each in typeable for word in each.words}

    def parse(self, channel: str, envelope: Envelope) -> ParsedCommand | None:
        """With an attachment, or as in "/help me write this", it is a message, so that nothing in it is lost."""
        text, is_only_words = envelope.text, only_words(envelope.parts)
        if not (found := _TYPED.fullmatch(text)):
            worded = self._words.get(text[:20].lower().rstrip(".。!！")) if is_only_words else None
            return ParsedCommand(channel, envelope, worded.name) if worded else None
        known = self._typeable.get(word := unicodedata.normalize("NFKC", found[1]).lower())
        if not known or not (is_only_words or known.takes_attachments):
            return None
        is_ours = known.is_reserved and word == known.name
        if not is_ours and envelope.starts_with_command(self._channels.settings(channel).agent_commands):
            return None
        # A Chinese input method types full-width digits and letters. People's own words stay as they were typed.
        narrow = unicodedata.normalize("NFKC", found[2])
        argument = narrow if narrow.isascii() and " " not in found[2] else found[2]
        return (
            ParsedCommand(channel, envelope, known.name, argument)
            if re.fullmatch(known.argument, argument, re.DOTALL)
            else None
        )

    async def recognise(self, channel: str, envelope: Envelope) -> ParsedCommand | None:
        if not (typed := self.parse(channel, envelope)):
            return await self._plain_words(channel, envelope)
        entry = self._entries[typed.name]
        return await entry.command.refine(entry.group, typed) if entry.command.refine else typed

    def command_of(self, typed: ParsedCommand) -> Command:
        return self._entries[typed.name].command

    async def run(self, typed: ParsedCommand, conversation: Conversation, message: Message) -> None:
        log.info("command.received", command=typed.name)
        is_from_admin = typed.envelope.sender.id in self._access.admins(typed.channel)
        entry, call = (
            self._entries[typed.name],
            CommandCall(typed, conversation, message, self._settings(), is_from_admin),
        )
        try:
            is_allowed = not entry.command.admins_only or is_from_admin
            text = await entry.handler(entry.group, call) if is_allowed else call.say("admins_only")
        except StoreError:
            text = call.say("not_recorded")
        except Exception as error:
            report_failure(error)
            text = call.say("command_failed")
        await self.reply(conversation, message, text)

    async def reply(self, conversation: Conversation, message: Message, text: str) -> None:
        """The same commit marks the message as handled."""
        replies = Addressee.of(self._channels[conversation.channel], message.envelope).notice(text) if text else []
        await self._delivery.post(conversation.channel, conversation.id, replies, answering=message.id)

    @command("help", words=("帮助",), is_reserved=True)
    async def help(self, call: CommandCall) -> str:
        commands = [
            each.command
            for each in self._entries.values()
            if not each.command.is_internal and each.command.works(each.group, call)
        ]
        usable = [each for each in commands if not each.admins_only or call.is_from_admin]
        reserved = [each.name for each in self._typeable.values() if each.is_reserved]
        listed = (name.removeprefix("/") for name in self._channels.settings(call.typed.channel).agent_commands)
        agents_own = [name for name in listed if name not in reserved]
        lines = [f"/{each.name} {call.say(f'help.{each.name}')}" for each in usable if each.name not in agents_own]
        if agents_own:
            lines.append(call.say("help_agents_own", names=" ".join(f"/{name}" for name in agents_own)))
        return "\n".join([call.say("help_intro"), call.say("help_in_group"), *lines])
