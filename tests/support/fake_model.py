"""A streaming OpenAI-compatible model on loopback, for real agents to talk to."""

import asyncio
import base64
import hashlib
import json
import math
import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

REMINDER = re.compile(r"<system-reminder>.*?</system-reminder>", re.DOTALL)


@dataclass(frozen=True)
class SeenImage:
    mime_type: str
    sha256: str
    size: int
    data: bytes = field(default=b"", compare=False, repr=False)

    @classmethod
    def of(cls, data, mime_type):
        return cls(mime_type, hashlib.sha256(data).hexdigest(), len(data), data)


@dataclass(frozen=True)
class ModelRequest:
    """`images`, `text` and `tool_results` are what came since the model last spoke; `all_*` include the history."""

    images: list[SeenImage]
    text: str
    tool_results: list[str]
    all_images: list[SeenImage]
    all_text: str
    tools: list[str]
    model: str


@dataclass(frozen=True)
class Call:
    """A step that calls one of the agent's tools, after saying `narration`."""

    tool: str
    arguments: dict = field(default_factory=dict)
    narration: str = ""


@dataclass(frozen=True)
class Shell:
    """A step that runs a command with whichever shell tool the agent offers."""

    command: str
    narration: str = ""


@dataclass(frozen=True)
class HttpError:
    """A step that refuses the request."""

    status: int = 400
    message: str = "the model refuses"


def describe(request):
    """The answer when nothing is scripted."""
    return "tool finished" if request.tool_results else f"saw {len(request.images)} images"


class BackgroundTask:
    """An `answer` with which Qwen Code hands a prompt that contains `ASK` to a sub-agent in the background.

    Starting the sub-agent needs an approval. The turn ends with `STARTED`. The sub-agent waits for `finish()`, takes
    `sub_agent_steps`, and reports; then, with no prompt open, the agent takes `closing_steps` and says `RESULT`.
    """

    ASK, STARTED, RESULT = "have a helper look", "I have started a helper.", "The helper found the cause."
    _BRIEF, _REPORT = "Find the cause, sub-agent.", "The cause is a typo."

    def __init__(self, sub_agent_steps=(), closing_steps=()):
        self._sub_agent_steps, self._closing_steps = deque(sub_agent_steps), deque(closing_steps)
        self._finished = asyncio.Event()

    def finish(self):
        self._finished.set()

    def __call__(self, request):
        if request.all_text.startswith(self._BRIEF):
            return self._work()
        if self.ASK in request.text:
            task = {"description": "Look", "prompt": self._BRIEF, "subagent_type": "general-purpose"}
            return Call("agent", task | {"run_in_background": True})
        if any("Background agent launched" in result for result in request.tool_results):
            return self.STARTED
        if self._REPORT in request.text or (request.tool_results and self._REPORT in request.all_text):
            return self._closing_steps.popleft() if self._closing_steps else self.RESULT
        return describe(request)

    async def _work(self):
        await self._finished.wait()
        return self._sub_agent_steps.popleft() if self._sub_agent_steps else self._REPORT


class FakeModel:
    """Use as `async with FakeModel() as model`.

    Each request takes the next step of `script`, else `answer(request)`. A step is a text, a `Call`, a `Shell`, an
    `HttpError`, or a function, which may be async, from the request to one of those. `delay` passes before each
    answer. A body over `body_limit` bytes is refused, and its size is added to `refused`. `bandwidth` is that of the
    way up to the model, in bytes a second.
    """

    def __init__(self):
        self.requests = []
        self.answer = describe
        self.delay = 0.0
        self.body_limit = self.bandwidth = math.inf
        self.refused = []
        self.url = ""
        self._steps = deque()
        self._released = asyncio.Event()
        self._released.set()
        self._held_after = 0
        self._arrival = asyncio.Condition()

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def script(self, *steps):
        self._steps.extend(steps)

    def hold(self, after_words=0):
        """Answers stop after that many words, until `release`."""
        self._held_after = after_words
        self._released.clear()

    def release(self):
        self._released.set()

    async def request(self, number=1, timeout=60):
        """The request with that number, counting from 1, once it has arrived."""
        async with asyncio.timeout(timeout), self._arrival:
            await self._arrival.wait_for(lambda: len(self.requests) >= number)
        return self.requests[number - 1]

    async def _complete(self, http):
        if len(body := await http.read()) > self.body_limit:
            self.refused.append(len(body))
            return web.json_response({"error": {"message": "Exceeded limit on max bytes to request body"}}, status=400)
        request, _ = await asyncio.gather(
            asyncio.to_thread(_read_request, body), asyncio.sleep(len(body) / self.bandwidth)
        )
        step = self._steps.popleft() if self._steps else self.answer
        if callable(step):
            step = step(request)
        async with self._arrival:
            self.requests.append(request)
            call_id = f"call_{len(self.requests)}"
            self._arrival.notify_all()
        if asyncio.iscoroutine(step):
            step = await step
        await asyncio.sleep(self.delay)
        if isinstance(step, HttpError):
            await self._released.wait()
            return web.json_response({"error": {"message": step.message}}, status=step.status)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(http)
            await self._stream(response, _shell_call(step, request) if isinstance(step, Shell) else step, call_id)
        return response

    async def _stream(self, response, step, call_id):
        calls = isinstance(step, Call)
        for count, word in enumerate(re.findall(r"\S+\s*|\s+", step.narration if calls else step)):
            if count >= self._held_after:
                await self._released.wait()
            await response.write(_chunk({"role": "assistant", "content": word}))
        await self._released.wait()
        if calls:
            function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
            call = {"index": 0, "id": call_id, "type": "function", "function": function}
            await response.write(_chunk({"role": "assistant", "tool_calls": [call]}))
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        await response.write(_chunk({}, "tool_calls" if calls else "stop", usage=usage))
        await response.write_eof(b"data: [DONE]\n\n")


def _shell_call(step, request):
    tool = "bash" if "bash" in request.tools else "run_shell_command"
    return Call(tool, {"command": step.command, "description": "Run a command"}, step.narration)


def _chunk(delta, finish_reason=None, **extra):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "fake", "object": "chat.completion.chunk", "created": 1, "model": "fake", "choices": [choice]}
    return f"data: {json.dumps(chunk | extra)}\n\n".encode()


def _read_request(raw):
    body = json.loads(raw)
    messages = [message for message in body["messages"] if message["role"] != "system"]
    spoken = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    new = messages[spoken[-1] + 1 :] if spoken else messages
    return ModelRequest(
        images=_images(new),
        text=_text(message for message in new if message["role"] == "user"),
        tool_results=[_text([message]) for message in new if message["role"] == "tool"],
        all_images=_images(messages),
        all_text=_text(messages),
        tools=[tool["function"]["name"] for tool in body.get("tools", [])],
        model=body["model"],
    )


def _parts(messages, kind):
    for message in messages:
        content = message.get("content") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        yield from (part[kind] for part in parts if part["type"] == kind)


def _text(messages):
    texts = (REMINDER.sub("", text).strip() for text in _parts(messages, "text"))
    return "\n".join(text for text in texts if text)


def _images(messages):
    urls = (image["url"].removeprefix("data:").split(";base64,") for image in _parts(messages, "image_url"))
    return [SeenImage.of(base64.b64decode(data), mime_type) for mime_type, data in urls]
