"""From a message event to an `Envelope`. An event only points at what it quotes or forwards, and names nobody."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

import structlog

from adapters.feishu.api import Api
from adapters.feishu.parsing import Reader, mentioned_id, objects_in, stored_parts
from bridge.channel.host import Host
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError, Fault, json_object, text_at
from bridge.model import Chat, Envelope, Excerpt, Json, Part, Sender

log = structlog.get_logger()

ROBOT_INFO = Call("GET", "bot/v3/info", {})
# Past Feishu's 3 s for an ack, a copy comes after 15 s and is dropped. That is better than losing the quote.
READING_TIME = 12
NAMING_TIME = 1
NAMES_PAUSE = 3600
MOST_AUTHORS_NAMED = 20
REMEMBERED = 5000


def read_call(message_id: str) -> Call:
    return Call("GET", "im/v1/messages/{id}?card_msg_content_type=user_card_content", {"id": message_id})


def _remember(memory: dict[str, str], key: str, value: str) -> None:
    memory[key] = value
    if len(memory) > REMEMBERED:
        del memory[next(iter(memory))]


class Inbound:
    """For one app, since people's ids differ between apps."""

    def __init__(self, api: Api, host: Host) -> None:
        self._api = api
        self._host = host
        self._robot_id = ""
        self._names: dict[str, str] = {}
        self._no_names_until = 0.0
        self._known_topics: dict[str, str] = {}
        self._in_order: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def take(self, event: Json, tenant: str) -> None:
        """Returns once it is recorded. A person's later messages wait, so that a look-up cannot reorder them."""
        message, sender = json_object(event.get("message")), json_object(event.get("sender"))
        user, chat_id = text_at(sender, "sender_id", "open_id"), text_at(message, "chat_id")
        if sender.get("sender_type") in ("bot", "app"):
            return
        if not (user and chat_id and text_at(message, "message_id")):
            log.warning("message.malformed", channel=self._api.channel, reason="an id is missing")
            return
        channel, chat = self._api.channel, Chat(chat_id, is_group=message.get("chat_type") != "p2p")
        async with self._in_order.setdefault((chat_id, user), asyncio.Lock()):
            person = Sender(user, in_organisation=bool(tenant) and sender.get("tenant_key") == tenant)
            is_admitted = self._host.admits(channel, Envelope("", chat, person, ()))
            if (mentions := objects_in(message.get("mentions"))) and is_admitted:
                await self._learn_robot_id()
            robot = self._mention_of_robot(mentions)
            if chat.is_group and not robot:
                return
            envelope = self._envelope(message, chat, person, robot)
            topic = text_at(message, "thread_id") and f"{text_at(message, 'thread_id')}/{user}"
            if is_admitted:
                envelope = await self._with_look_ups(envelope, message, topic in self._known_topics)
            if (await self._host.receive(channel, envelope)).outcome == "queued" and topic:
                _remember(self._known_topics, topic, "")

    def _envelope(self, message: Json, chat: Chat, sender: Sender, robot: str) -> Envelope:
        """Only what the event itself holds."""
        app_id, message_id = self._api.settings.app_id, text_at(message, "message_id")
        kind, mentions = text_at(message, "message_type"), objects_in(message.get("mentions"))
        parts: tuple[Part, ...] | None
        if kind == "merge_forward":
            parts = (Excerpt("record"),)
        else:
            parts = Reader(app_id, message_id, mentions, robot).parts(kind, message.get("content"))
        created = text_at(message, "create_time")
        return Envelope(
            message_id,
            chat,
            sender,
            parts or (),
            created_at=int(created) / 1000 if created.isdecimal() and len(created) < 15 else 0,
            route={"app_id": app_id, "message_id": message_id, "in_topic": bool(message.get("thread_id"))},
            mentions=tuple(text_at(mention, "name") for mention in mentions if mention.get("key") != robot),
            unsupported="" if parts is not None else kind or "unknown",
        )

    async def _with_look_ups(self, envelope: Envelope, message: Json, knows_topic: bool) -> Envelope:
        """Adds the sender's name, and what is forwarded or quoted. Each costs an API call."""
        message_id, sender, parent = envelope.message_id, envelope.sender, text_at(message, "parent_id")
        envelope = replace(envelope, sender=replace(sender, name=await self._name_of(sender.id)))
        if message.get("message_type") == "merge_forward":
            envelope = replace(
                envelope, parts=self._parts_of(message_id, await self._read(message_id)) or envelope.parts
            )
        # In a topic, every message names the first one as its parent. The agent needs to see that only once.
        is_quote = parent and not (knows_topic and parent == text_at(message, "root_id"))
        if not is_quote or (message.get("thread_id") and self._host.is_command(self._api.channel, envelope)):
            return envelope
        return replace(envelope, quote=await self._quote(parent))

    async def _quote(self, message_id: str) -> Excerpt:
        items = await self._read(message_id)
        quoted = next((item for item in items if item.get("message_id") == message_id), {})
        author, parts = text_at(quoted, "sender", "id"), self._parts_of(message_id, items)
        if author == self._api.settings.app_id:
            return Excerpt("own_reply", parts=parts, receipt=message_id)
        return Excerpt("quote", self._names.get(author, ""), parts, receipt=message_id)

    def _parts_of(self, message_id: str, items: list[Json]) -> tuple[Part, ...]:
        return stored_parts(self._api.settings.app_id, message_id, items, lambda user: self._names.get(user) or user)

    async def _read(self, message_id: str) -> list[Json]:
        """Also learns the authors' names. Nothing if it cannot be had, which the prompt then says."""
        try:
            async with asyncio.timeout(READING_TIME):
                items = objects_in((await self._api.call(read_call(message_id))).get("items"))
        except (ApiError, TimeoutError) as error:
            log.warning("message.unreadable", channel=self._api.channel, error=str(error) or "timed out")
            return []
        senders = [json_object(item.get("sender")) for item in items]
        people = dict.fromkeys(text_at(sender, "id") for sender in senders if sender.get("sender_type") == "user")
        await asyncio.gather(*map(self._name_of, list(people)[:MOST_AUTHORS_NAMED]))
        return items

    async def _learn_robot_id(self) -> None:
        if not self._robot_id:
            with suppress(ApiError):
                self._robot_id = text_at(await self._api.call(ROBOT_INFO, attempts=1), "bot", "open_id")

    def _mention_of_robot(self, mentions: list[Json]) -> str:
        """Its key. While the robot's id is unknown, it is the first that is not marked as a person's."""
        for mention in mentions:
            if mentioned_id(mention) == self._robot_id if self._robot_id else mention.get("mentioned_type") != "user":
                return text_at(mention, "key")
        return ""

    async def _name_of(self, user: str) -> str:
        """Needs an optional permission, and is never worth a late ack."""
        if user not in self._names and time.monotonic() >= self._no_names_until:
            try:
                async with asyncio.timeout(NAMING_TIME):
                    answer = await self._api.call(Call("GET", "contact/v3/users/{id}", {"id": user}), attempts=1)
                _remember(self._names, user, text_at(answer, "user", "name"))
            except (ApiError, TimeoutError) as error:
                if isinstance(error, ApiError) and error.fault is Fault.REFUSED:
                    _remember(self._names, user, "")
                else:
                    self._no_names_until = time.monotonic() + NAMES_PAUSE
        return self._names.get(user, "")
