"""From a turn's messages to the one `Prompt` that either back end sends."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import structlog

from bridge.channel.fetching.downloads import Downloads
from bridge.channel.prompts.attachments import Attached, Attachments
from bridge.channel.prompts.wording import Draft, prompt_text
from bridge.channel.sessions import OpenSession
from bridge.channel.settings import CurrentSettings
from bridge.channel.signing import Signer
from bridge.media.fitting import fit_pictures
from bridge.model import AttachmentError, Envelope, Excerpt, Part, Prompt, PromptImage
from bridge.records import Message, Step
from bridge.settings import AgentSettings, ChannelSettings
from bridge.store.outbox import Outbox
from bridge.store.records import SessionRecord, Turn
from bridge.store.turns import Turns

log = structlog.get_logger()

EARLIER_PICTURES = 20
_CLOCKS_AGREE_WITHIN = 2


@dataclass(frozen=True, slots=True)
class BuiltPrompt:
    """`prompt` is None when nothing usable is left. `missing` names, for the sender, what the agent will not get.

    `session_after` is the session once it has had the prompt. `attachment_ids` are the pictures in it.
    """

    prompt: Prompt | None
    session_after: SessionRecord
    notices: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    attachment_ids: list[int] = field(default_factory=list)


class PromptBuilder:
    def __init__(
        self, turns: Turns, outbox: Outbox, downloads: Downloads, signer: Signer, settings: CurrentSettings
    ) -> None:
        self._turns = turns
        self._outbox = outbox
        self._downloads = downloads
        self._signer = signer
        self._settings = settings

    async def until_downloaded(self, turn: Turn) -> None:
        for record in turn.attachments:
            await self._downloads.wait(record)

    def committed(self, turn: Turn) -> None:
        """The turn's files no longer need to hold back their syncs."""
        self._downloads.store_now(turn.attachments)

    async def build(
        self, turn: Turn, session: OpenSession, agent: AgentSettings, channel: ChannelSettings
    ) -> BuiltPrompt:
        settings, first = self._settings(), turn.messages[0].envelope
        notices = [settings.say("session.lost")] if session.replaces else []
        if len(turn.messages) == 1 and first.starts_with_command(channel.agent_commands):
            return BuiltPrompt(Prompt((), first.text, is_command=True), session.record, notices)

        attachments = Attachments(turn.conversation.id, session.live, agent, self._downloads, self._signer, settings)
        own = await attachments.add(turn.attachments)
        shown = [each for each in own if attachments.is_shown(each.item)]
        earlier, older = await self._earlier(turn, attachments, len(shown)) if session.has_lost_pictures else ([], [])
        held = 0 if session.has_lost_pictures else session.record.picture_bytes
        images = await self._fit([*shown, *earlier], tight=held > settings.limits.session_picture_bytes)
        envelopes = [await self._with_own_reply(turn, message) for message in turn.messages]

        parts = [part for envelope in envelopes for part in envelope.content]
        items = [each.item for each in own]
        missing = [
            f"{item.marker(settings.language)} {settings.explain(item.problem)}" for item in items if item.problem
        ]
        is_usable = _has_words(parts) or any(item.address or not item.problem for item in items)
        if any(map(_is_empty_record, parts)) or not (is_usable or missing):
            missing.append(settings.say("missing.excerpt"))
        steps = _picture_steps(own, images)
        if not is_usable:
            return BuiltPrompt(None, session.record, missing=missing, steps=steps)

        draft = Draft(
            envelopes,
            items,
            [each.item for each in earlier if not each.item.problem],
            [each.item for each in older],
            instructions="" if session.record.is_briefed else channel.instructions,
            names_speaker=not turn.conversation.owner,
            lacks_vision=not attachments.model_sees,
        )
        after = session.record._replace(is_briefed=True, picture_bytes=held + sum(image.size for image in images))
        if missing:
            notices.append(settings.cite(settings.say("missing.items", items="\n".join(missing)), turn.id))
        if held <= settings.limits.session_picture_bytes < after.picture_bytes:
            notices.append(settings.say("session.heavy"))
        sent = [each.record.id for each in (*shown, *earlier) if not each.item.problem]
        prompt = Prompt(tuple(images), prompt_text(draft, settings.language))
        return BuiltPrompt(prompt, after, notices, missing, steps, sent)

    async def _earlier(self, turn: Turn, attachments: Attachments, shown: int) -> tuple[list[Attached], list[Attached]]:
        """A resumed model has lost its pictures: the latest go again, and older ones by address."""
        limit = self._settings().limits.pictures_per_turn
        groups = await self._turns.earlier_pictures(turn, limit + EARLIER_PICTURES)
        groups = [[record for record in group if record.file and record.file.path.exists()] for group in groups]
        latest = groups[0] if groups and attachments.model_sees else []
        again = [record for record in latest if not record.is_suspect][: limit - shown]
        rest = [record for group in groups for record in group if record not in again][:EARLIER_PICTURES]
        both = await attachments.add([*again, *rest])
        for each in both:
            each.item.problem = None
        return both[: len(again)], [each for each in both[len(again) :] if each.item.address]

    async def _fit(self, pictures: list[Attached], *, tight: bool) -> list[PromptImage]:
        files = [each.record.file for each in pictures if each.record.file]
        copies = await fit_pictures(files, self._settings().limits, tight=tight)
        images = []
        for (item, _), copy in zip(pictures, copies, strict=True):
            if isinstance(copy, AttachmentError):
                item.problem = copy.problem
                log.warning("media.unfit", number=item.number, problem=copy.problem.value, detail=copy.detail)
            else:
                images.append(PromptImage(item.number, copy.path, copy.mime_type, copy.size))
        return images

    async def _with_own_reply(self, turn: Turn, message: Message) -> Envelope:
        """Fills in a quote of our own reply, which platforms hand over without its text."""
        envelope, excerpt = message.envelope, message.envelope.quote
        if not excerpt or excerpt.kind != "own_reply" or excerpt.parts:
            return envelope
        clocks_agree = abs(message.received_at - envelope.created_at) < _CLOCKS_AGREE_WITHIN
        text = await self._outbox.sent_text(
            turn.conversation.channel, envelope.chat.id, excerpt.receipt, excerpt.sent_at if clocks_agree else 0
        )
        return replace(envelope, quote=replace(excerpt, parts=(text,))) if text else envelope


def _picture_steps(own: list[Attached], images: list[PromptImage]) -> list[Step]:
    originals = {record.file.path for _, record in own if record.file}
    outcomes = {image.number: "sent" if image.path in originals else "fitted" for image in images}
    steps = []
    for item, _ in own:
        if item.kind == "image":
            outcome = str(item.problem or outcomes.get(item.number, "address"))
            steps.append(Step(time.time(), "picture", {"number": item.number, "outcome": outcome}))
            log.debug("picture.settled", number=item.number, outcome=outcome)
    return steps


def _has_words(parts: Iterable[Part]) -> bool:
    return any(
        _has_words(part.parts) if isinstance(part, Excerpt) else isinstance(part, str) and bool(part.strip())
        for part in parts
    )


def _is_empty_record(part: Part) -> bool:
    return isinstance(part, Excerpt) and part.kind == "record" and not part.parts
