"""An agent's request as people read it, and their typed answer. No I/O."""

import math
import re
import secrets
import unicodedata
from dataclasses import replace

from bridge.agents.events import PermissionOption, PermissionRequest, Question
from bridge.channel.outbox.literal import literal
from bridge.masking import Secrets
from bridge.model import Ask, Choice, Language
from bridge.settings import ChannelSettings
from bridge.texts import say

# These keep a request within one message, so that it cannot be approved with part of it unseen.
_LONGEST_DETAIL = 3000
_LONGEST_QUESTION = 1000
_MOST_OPTIONS = 12
_OPTION_KINDS = {
    "approve": "allow_once",
    "approve-turn": "allow_once",
    "approve-always": "allow_always",
    "deny": "reject_once",
}


def option_for(request: PermissionRequest, choice: str) -> PermissionOption | None:
    """A lasting grant counts only if it has a name, since nobody could tell what it allows otherwise."""
    options = (option for option in request.options if option.kind == _OPTION_KINDS[choice])
    return next((option for option in options if option.name or choice != "approve-always"), None)


def lasting_scope(request: PermissionRequest) -> str:
    """The agent's own name for the lasting grant that it offers, if any."""
    option = option_for(request, "approve-always")
    return literal(" ".join(option.name.split())) if option else ""


def masked(request: PermissionRequest, secrets: Secrets) -> PermissionRequest:
    mask = secrets.mask
    return replace(
        request,
        title=mask(request.title),
        detail=mask(request.detail),
        options=tuple(replace(option, name=mask(option.name)) for option in request.options),
        questions=tuple(Question(mask(q.text), tuple(map(mask, q.options)), q.multiple) for q in request.questions),
    )


def permission_ask(request: PermissionRequest, language: Language) -> Ask:
    offered = [choice for choice in _OPTION_KINDS if choice == "deny" or option_for(request, choice)]
    scope = lasting_scope(request)
    choices = tuple(Choice(choice, say(language, f"choice.{choice}", scope=scope)) for choice in offered)
    detail = literal(request.detail, _LONGEST_DETAIL, say(language, "ask.omitted", count="{count}"))
    return Ask(secrets.token_hex(8), "permission", literal(request.title), detail, choices)


def question_ask(question: Question) -> Ask:
    choices = tuple(Choice(str(n), literal(label)) for n, label in enumerate(question.options[:_MOST_OPTIONS], 1))
    title = literal(question.text, _LONGEST_QUESTION)
    return Ask(secrets.token_hex(8), "question", title, "", choices, question.multiple)


def wording(
    ask: Ask,
    request: PermissionRequest,
    number: int,
    settings: ChannelSettings,
    language: Language,
    *,
    in_group: bool = False,
) -> str:
    mention = f"\n{say(language, 'ask.mention')}" if in_group else ""
    if ask.kind == "question":
        options = "\n".join(f"{choice.value}. {choice.label}" for choice in ask.choices)
        title = ask.title + (say(language, "ask.multiple") if ask.multiple else "")
        return say(language, "ask.question", title=title, options=options, number=number) + mention
    # Agents often title a command with the command itself.
    start = ask.detail[:40].partition("\n")[0]
    repeats = ask.detail.startswith(ask.title) or (request.kind == "execute" and start and start in ask.title)
    what = ask.detail if repeats else f"{ask.title}\n\n{ask.detail}".strip()
    how = say(language, "ask.how", number=number, minutes=math.ceil(settings.approval_timeout / 60))
    if scope := lasting_scope(request):
        how += "\n" + say(language, "ask.lasting", number=number, scope=scope)
    who = f"\n{say(language, 'ask.admins_only')}" if settings.approvers == "admins" else ""
    return f"{say(language, 'ask.permission', number=number, what=what)}\n\n{how}{who}{mention}"


def offers(ask: Ask, command: str) -> bool:
    if ask.kind == "question":
        return command in ("answer", "deny")
    return any(choice.value == command for choice in ask.choices)


def typed_answer(ask: Ask, text: str) -> list[str]:
    """The numbers of the choices, if that is all that was typed; else the person's own words."""
    numbers = re.split(r"[\s,、]+", unicodedata.normalize("NFKC", text).strip(" .。"))
    are_choices = set(numbers) <= {choice.value for choice in ask.choices} and (ask.multiple or len(numbers) == 1)
    return numbers if are_choices else [text]
