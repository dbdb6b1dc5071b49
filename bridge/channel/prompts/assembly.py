"""From a turn's messages to the one `Prompt` that either back end sends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bridge.channel.fetching.downloads import Downloads
from bridge.channel.prompts.attachments import Attached, Attachments
from bridge.channel.prompts.context import NOTHING_TO_REPORT, RECAP_TURNS, briefing, recap, time_now
from bridge.channel.prompts.copying import WorkspaceCopier
from bridge.channel.prompts.pictures import (
    Pictures,
    less_a_reserve,
    newest_that_fit,
    room_left,
    wanted_by,
    with_pictures,
)
from bridge.channel.prompts.quotes import Quotes
from bridge.channel.prompts.wording import Draft, prompt_text
from bridge.channel.registries import Channel
from bridge.channel.sessions import OpenSession
from bridge.channel.settings import CoreSettings, CurrentSettings
from bridge.channel.signing import Signer
from bridge.media.blocks import Room
from bridge.model import Excerpt, Part, Problem, Prompt
from bridge.records import AttachmentRecord, Message, PastTurn, Step
from bridge.settings import AgentSettings, Limits
from bridge.store.history import History
from bridge.store.records import SessionRecord, Turn
from bridge.store.turns import Turns

EARLIER_PICTURES = 20


@dataclass(frozen=True, slots=True)
class GatheredMessages:
    """A turn's messages, downloaded and with their quotes filled in."""

    turn: Turn
    messages: list[Message]
    model_sees: bool

    @property
    def records(self) -> list[AttachmentRecord]:
        return [record for message in self.messages for record in message.attachments]

    async def room_wanted(self, limits: Limits) -> Room:
        """For their pictures. It matters only where those must share the session with earlier ones."""
        return await wanted_by(self.records if self.model_sees else [], limits)


@dataclass(frozen=True, slots=True)
class BuiltPrompt:
    """`prompt` is None when nothing usable is left. `missing` names, for the sender, what the agent will not get.

    `session_after` is the session once it has had the prompt. `pictures` are those that it names, by their number,
    and `shown` the ids of those that it holds.
    """

    prompt: Prompt | None
    session_after: SessionRecord
    notices: list[str] = field(default_factory=list)
    missing: str = ""
    steps: list[Step] = field(default_factory=list)
    pictures: dict[int, AttachmentRecord] = field(default_factory=dict)
    shown: list[int] = field(default_factory=list)


class PromptBuilder:
    def __init__(
        self,
        turns: Turns,
        history: History,
        quotes: Quotes,
        downloads: Downloads,
        signer: Signer,
        settings: CurrentSettings,
    ) -> None:
        self._turns = turns
        self._history = history
        self._quotes = quotes
        self._downloads = downloads
        self._copier = WorkspaceCopier()
        self._signer = signer
        self._settings = settings

    async def until_downloaded(self, turn: Turn) -> None:
        for record in turn.attachments:
            await self._downloads.wait(record)

    def committed(self, turn: Turn) -> None:
        """The files' syncs were put off so as not to delay the turn's first commit, and may go ahead now."""
        self._downloads.store_now(turn.attachments)

    async def gather(self, turn: Turn, *, model_sees: bool) -> GatheredMessages:
        settings = self._settings()
        await self._quotes.fill_in(turn, self._downloads, settings.media_folder(turn.conversation.id), settings.limits)
        messages = await self._quotes.with_names(turn)
        return GatheredMessages(turn, messages, model_sees)

    async def build(
        self,
        material: GatheredMessages,
        session: OpenSession,
        agent: AgentSettings,
        channel: Channel,
        news: Sequence[str],
    ) -> BuiltPrompt:
        """`news` is what the agent has yet to hear about its workspace."""
        settings, turn = self._settings(), material.turn
        envelopes = [message.envelope for message in material.messages]
        if len(envelopes) == 1 and envelopes[0].starts_with_command(channel.settings.agent_commands):
            return BuiltPrompt(Prompt((), envelopes[0].text, is_command=True), session.record)

        attachments = Attachments(
            turn.conversation.id, session, agent, self._downloads, self._copier, self._signer, settings
        )
        own, room = await attachments.add(material.records), room_left(session.record, settings.limits)
        again, older = await self._earlier(material, attachments, room) if session.has_lost_pictures else ([], [])
        shown = [each for each in own if attachments.is_shown(each.item)]
        if session.has_tools and not shown:
            room = less_a_reserve(room)
        pictures = await Pictures.fit([*shown, *again], room, settings, may_zoom=session.has_tools)

        parts = [part for envelope in envelopes for part in envelope.content]
        is_usable = _has_words(parts) or any(each.item.address or not each.item.problem for each in own)
        missing, steps = _missing(own, parts, settings, is_usable=is_usable), list(pictures.steps(own))
        if not is_usable:
            return BuiltPrompt(None, session.record, missing=missing, steps=steps)

        notices = [settings.cite(settings.say("missing.items", items=missing), turn.id)] if missing else []
        remarks = [pictures.legend()]
        if markers := pictures.illegible():
            notices.append(settings.say("illegible", markers=markers))
            remarks.append(settings.say("prompt.illegible", markers=markers))
        draft = Draft(
            envelopes,
            [each.item for each in own],
            [each.item for each in again if not each.item.problem],
            [each.item for each in (*(each for each in again if each.item.problem), *older) if each.item.address],
            context=[*await self._context(turn, session, channel, pictures), *news],
            instructions="" if session.record.is_briefed else channel.settings.instructions,
            remarks=remarks,
            names_speaker=not turn.conversation.owner,
            lacks_vision=not attachments.model_sees,
        )
        return BuiltPrompt(
            Prompt(pictures.images, prompt_text(draft, settings.language)),
            with_pictures(session.record._replace(is_briefed=True), pictures.fitted.used),
            notices,
            missing,
            steps,
            {each.item.number: each.record for each in (*own, *again, *older) if each.item.kind == "image"},
            [each.record.id for each in pictures.shown.values()],
        )

    async def _context(self, turn: Turn, session: OpenSession, channel: Channel, pictures: Pictures) -> list[str]:
        settings, context = self._settings(), []
        now = time_now(settings.timezone)
        if not session.record.is_briefed:
            platform = channel.platform or channel.settings.type
            context.append(briefing(turn.asked_by.envelope, platform, session, settings.language, now))
        if session.needs_recap and (transcript := await self._history.transcript(turn.conversation.id, RECAP_TURNS)):
            sent = [
                each for each in transcript.entries if isinstance(each, PastTurn) and each.sent_at and each.ended_at
            ]
            context.append(recap(sent, settings.language))
        if trigger := turn.asked_by.envelope.trigger:
            context.append(settings.say("prompt.triggered", label=trigger.label, time=now, word=NOTHING_TO_REPORT))
        if session.has_tools and (sizes := pictures.original_sizes()):
            context.append(settings.say("prompt.reduced", sizes=sizes))
        return context

    async def _earlier(
        self, material: GatheredMessages, attachments: Attachments, room: Room
    ) -> tuple[list[Attached], list[Attached]]:
        """For a model that has lost its pictures: the latest, to attach again, and older ones, to give by address."""
        limits, own = self._settings().limits, {record.file for record in material.records}
        groups = await self._turns.earlier_pictures(material.turn, limits.pictures_per_turn + EARLIER_PICTURES)
        groups = [[r for r in group if r.file and r.file.path.exists() and r.file not in own] for group in groups]
        latest = [record for record in groups[0] if not record.is_suspect] if groups and attachments.model_sees else []
        wanted = await material.room_wanted(limits)
        again = await newest_that_fit(latest[: limits.pictures_per_turn], wanted, room, limits)
        rest = [record for group in groups for record in group if record not in again][:EARLIER_PICTURES]
        both = await attachments.add([*again, *rest])
        for each in both:
            each.item.problem = None
        return both[: len(again)], both[len(again) :]


def _missing(own: Sequence[Attached], parts: Sequence[Part], settings: CoreSettings, *, is_usable: bool) -> str:
    lines = []
    for item, record in own:
        if item.problem:
            advice = settings.say("missing.send_again") if _may_work_next_time(item.problem, record) else ""
            lines.append(f"{item.marker(settings.language)} {settings.explain(item.problem)}{advice}")
    if _has_empty_excerpt(parts) or not (is_usable or lines):
        lines.append(settings.say("missing.excerpt"))
    return "\n".join(lines)


def _may_work_next_time(problem: Problem, record: AttachmentRecord) -> bool:
    if problem is Problem.DAMAGED:
        return not record.file  # It was cut on the way. A file that came whole would come with the same damage.
    return problem in (Problem.EXPIRED, Problem.UNREACHABLE, Problem.STALLED, Problem.NOT_FOUND, Problem.TOO_MANY)


def _has_words(parts: Iterable[Part]) -> bool:
    return any(
        _has_words(part.parts) if isinstance(part, Excerpt) else isinstance(part, str) and bool(part.strip())
        for part in parts
    )


def _has_empty_excerpt(parts: Iterable[Part]) -> bool:
    excerpts = (part for part in parts if isinstance(part, Excerpt) and part.kind != "data")
    return any(not each.parts or _has_empty_excerpt(each.parts) for each in excerpts)
