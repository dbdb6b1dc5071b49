"""An ACP v1 agent for tests: a real process that records what it gets and does what the prompt tells it.

    agent = ScriptedAgent(tmp_path / "agent")        # its folder; keep it outside the agent's cwd if that matters
    command = agent.command("--no-images")           # for `command = [...]` in the config
    ... send "look <<hold a>> <<say done>>" ...
    prompt = await agent.wait("prompt")              # the first; wait("prompt", 2) is the second
    agent.release("a")

Without a directive that answers, the answer is `Got 2 images: <the prompt's text>`. Sessions run side by side and
survive a restart once they have been prompted. Directives stand anywhere in the text and run in order:

    <<say TEXT>>          one chunk of the answer; TEXT may span lines
    <<stream A|B|C>>      a chunk each
    <<big N SIZE>>        N chunks of SIZE characters, each a numbered line; `big_answer(N, SIZE)` is their sum
    <<think TEXT>>        a thought
    <<subagent TEXT>>     a sub-agent's chunk
    <<tool TITLE>>        a tool call that starts and completes; `<<say x>><<tool y>><<say z>>` narrates x
    <<plan STEP>>         a plan
    <<ask COMMAND>>       asks permission, then says `COMMAND: OUTCOME` and a newline. OUTCOME is `once`, `always`,
                          `reject` (the option ids) or `cancelled`. Repeat it to ask in turn
    <<ask A|B>>           several requests open at once
    <<ask-quietly CMD>>   asks and says nothing, as Qwen Code does after a refusal
    <<edit PATH OLD|NEW>> asks permission with a diff; says `PATH: OUTCOME`
    <<question Q|A|B>>    a multiple-choice question, then says `answers: A`, or `answers: ` and the OUTCOME.
                          `;` parts several questions, and a `*` before Q allows several choices
    <<image PATH>>        outputs that file as a picture; with no PATH, `PIXEL_PNG`
    <<write PATH TEXT>>   writes a file in the session's cwd
    <<hold NAME>>         records "held" and waits for `release(NAME)` or a cancel. NAME is optional
    <<busy NAME>>         the same, with a thought every 50 ms
    <<empty>>             no answer
    <<stop REASON>>       ends with that stop reason; `<<refuse>>` is `<<stop refusal>>`
    <<error TEXT>>        fails the prompt with -32603; `<<logout>>` fails it with -32000
    <<crash>>             exits with code 3
    <<wedge>>             records "wedged", then ignores everything: cancels, end of input and SIGTERM
    <<child>>             starts a long-lived child and records "child" with its `child_pid`
    <<huge BYTES>>        an ignorable update of that size on one line
    <<noise>>             junk on stdout
    <<stderr TEXT>>       a line on stderr
    <<unknown>>           unknown and malformed updates
    <<extension>>         an unknown notification and request; records "extension" with the `reply`
    <<late TEXT>>         on a cancel, says TEXT both before and after ending the turn; put it before a hold
    <<stray>>             asks permission after the turn has ended
    <<switch MODE>>       changes its own mode and announces that

Flags: --no-images, --no-modes, --config-modes (modes through configOptions), --refuse-mode, --load-only, --no-resume,
--no-close, --qwen-close (Qwen Code's private call instead), --login (wants a login until `release("login")`),
--broken (exits at start until `release("start")`), --gated (does not answer `initialize` until `release("start")`).

Each record is a dict with `kind`, `pid` and `at`. Kinds and their other keys: started (env, cwd), initialize, new,
resume, load, close, cancel (session), mode (session, mode), prompt (session, mode, text, blocks: the types in order,
images: [{mime_type, sha256, size}]), permission (session, title, outcome, answers), ended (session, stop_reason),
held (session, name), garbled (a line that was not JSON), and those named above.
"""

import binascii
import hashlib
import itertools
import json
import os
import queue
import re
import signal
import sys
import threading
import time
from pathlib import Path

PIXEL_PNG = binascii.a2b_base64(
    "iVBORw0KGgoAAAANSUhEUgAAABAAAAAQAQAAAAA3iMLMAAAAD0lEQVR42mP8z8DEQAICADIBAR/gNlhXAAAAAElFTkSuQmCC"
)
DIRECTIVE = re.compile(r"<<([a-z-]+)(?: (.*?))?>>(?!>)", re.DOTALL)
OPTIONS = [
    {"optionId": "always", "kind": "allow_always", "name": "Always allow"},
    {"optionId": "once", "kind": "allow_once", "name": "Allow"},
    {"optionId": "reject", "kind": "reject_once", "name": "Reject"},
]
MODES = ("auto", "default", "plan", "yolo")
GLANCE = 0.005


def big_chunks(count, size):
    return (f"{number} ".ljust(size - 1, "x") + "\n" for number in range(count))


def big_answer(count, size):
    return "".join(big_chunks(count, size))


class ScriptedAgent:
    """The test's side: how to start the agent, what it has recorded, and the gates that it waits at."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._journal = self.folder / "records.jsonl"
        self._journal.touch()
        self._records = []
        self._offset = 0

    def command(self, *flags):
        return [sys.executable, "-I", "-S", str(Path(__file__).resolve()), str(self.folder), *flags]

    def records(self, kind=None, **fields):
        """What has been recorded so far, of that kind and with those values."""
        with self._journal.open("rb") as journal:
            journal.seek(self._offset)
            whole, newline, _ = journal.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        self._records += map(json.loads, whole.splitlines())
        wanted = {"kind": kind, **fields} if kind else fields
        return [record for record in self._records if all(record.get(key) == wanted[key] for key in wanted)]

    @property
    def prompts(self):
        return self.records("prompt")

    async def wait(self, kind, count=1, *, timeout=30, **fields):
        """The `count`th such record, once it exists."""
        import asyncio  # The agent's process runs this file too, and starts faster without it.

        deadline = time.monotonic() + timeout
        while len(found := self.records(kind, **fields)) < count:
            assert time.monotonic() < deadline, f"no {kind} {count} {fields} in {[r['kind'] for r in self._records]}"
            await asyncio.sleep(GLANCE)
        return found[count - 1]

    def release(self, name=""):
        """Opens that gate for good, for present and later holds."""
        (self.folder / f"gate-{name}").touch()

    def forget_sessions(self):
        for saved in self.folder.glob("session-*"):
            saved.unlink()


class Failure(Exception):
    """A JSON-RPC error: its code and message."""


class Agent:
    def __init__(self, folder, flags):
        self.folder, self.flags = folder, flags
        self.journal = os.open(folder / "records.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.output = threading.Lock()
        self.ids = itertools.count()
        self.replies, self.sessions, self.turns = {}, {}, {}
        self.wedged = False

    def record(self, kind, **fields):
        os.write(
            self.journal, json.dumps({"kind": kind, "pid": os.getpid(), "at": time.time(), **fields}).encode() + b"\n"
        )

    def is_open(self, gate):
        return (self.folder / f"gate-{gate}").exists()

    def write(self, line):
        with self.output:
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def update(self, session, kind, **fields):
        self.send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})

    def call(self, method, params):
        """Returns the queue on which the reply will come."""
        request_id = next(self.ids)
        reply = self.replies[request_id] = queue.SimpleQueue()
        self.send(id=request_id, method=method, params=params)
        return reply

    def serve(self):
        self.record("started", env=dict(os.environ), cwd=str(Path.cwd()))
        if "--broken" in self.flags and not self.is_open("start"):
            sys.exit("Error: cannot find module 'engine'")
        while "--gated" in self.flags and not self.is_open("start"):
            time.sleep(GLANCE)
        signal.signal(signal.SIGTERM, lambda *_: self.wedged or os._exit(143))
        with os.fdopen(0, "rb", buffering=1 << 20) as lines:
            while not self.wedged and (line := lines.readline()):
                self.receive(line)
            while self.wedged:
                time.sleep(60)
        os._exit(0)

    def receive(self, line):
        try:
            message = json.loads(line)
        except ValueError:
            return self.record("garbled")
        method, params = message.get("method"), message.get("params")
        if method is None:
            return self.replies.pop(message["id"]).put(message)
        if method == "session/cancel":
            self.record("cancel", session=params["sessionId"])
            return self.turns[params["sessionId"]].cancelled.set() if params["sessionId"] in self.turns else None
        try:
            if method == "session/prompt":
                return Turn(self, message["id"], params).start()
            return self.send(id=message["id"], result=self.answer(method, params))
        except Failure as failure:
            return self.fail(message["id"], failure)

    def fail(self, request_id, failure):
        self.send(id=request_id, error={"code": failure.args[0], "message": failure.args[1]})

    def answer(self, method, params):
        closes = not self.flags & {"--no-close", "--qwen-close"}
        resumes = not self.flags & {"--load-only", "--no-resume"}
        loads = "--no-resume" not in self.flags
        session = params.get("sessionId")
        if method == "initialize":
            self.record("initialize")
            abilities = {
                "loadSession": loads,
                "promptCapabilities": {"image": "--no-images" not in self.flags},
                "sessionCapabilities": {name: {} for name, has in (("resume", resumes), ("close", closes)) if has},
            }
            name = "qwen-code" if "--qwen-close" in self.flags else "scripted"
            return {"protocolVersion": 1, "agentInfo": {"name": name, "version": "1"}, "agentCapabilities": abilities}
        if method == "session/new" or (method == "session/resume" and resumes) or (method == "session/load" and loads):
            return self.open(method.removeprefix("session/"), session, params["cwd"])
        if method == ("session/set_config_option" if "--config-modes" in self.flags else "session/set_mode"):
            if "--refuse-mode" in self.flags:
                raise Failure(-32603, "The mode cannot be changed")
            mode = self.sessions[session]["mode"] = params.get("modeId") or params["value"]
            self.record("mode", session=session, mode=mode)
            return self.modes(mode) if "--config-modes" in self.flags else {}
        if (method == "session/close" and closes) or (method.startswith("qwen/") and "--qwen-close" in self.flags):
            self.sessions.pop(session, None)
            self.record("close", session=session)
            return {}
        raise Failure(-32601, "Method not found")

    def open(self, how, session, cwd):
        if "--login" in self.flags and not self.is_open("login"):
            raise Failure(-32000, "Authentication required")
        if how == "new":
            session = os.urandom(8).hex()
        elif not (self.folder / f"session-{session}").exists():
            raise Failure(-32002, "Resource not found")
        if how == "load":
            self.update(session, "agent_message_chunk", content={"type": "text", "text": "An old answer."})
        self.sessions[session] = {"cwd": Path(cwd), "mode": "auto"}
        self.record(how, session=session)
        return {**({"sessionId": session} if how == "new" else {}), **self.modes("auto")}

    def modes(self, current):
        if "--no-modes" in self.flags:
            return {}
        if "--config-modes" in self.flags:
            choices = [{"value": mode, "name": mode} for mode in MODES]
            option = {"id": "approval", "category": "mode", "type": "select", "name": "Mode", "options": choices}
            return {"configOptions": [{**option, "currentValue": current}]}
        return {"modes": {"currentModeId": current, "availableModes": [{"id": mode, "name": mode} for mode in MODES]}}


class Turn(threading.Thread):
    def __init__(self, agent, request_id, params):
        super().__init__(daemon=True)
        self.agent, self.request_id, self.session = agent, request_id, params["sessionId"]
        if self.session not in agent.sessions:
            raise Failure(-32603, "Session not found")
        self.state, self.blocks = agent.sessions[self.session], params["prompt"]
        self.cancelled = threading.Event()
        self.stop_reason, self.answered, self.late, self.strays = "end_turn", False, "", False
        agent.turns[self.session] = self

    def record(self, kind, **fields):
        self.agent.record(kind, session=self.session, **fields)

    def update(self, kind, **fields):
        self.agent.update(self.session, kind, **fields)

    def run(self):
        text = "".join(block["text"] for block in self.blocks if block["type"] == "text")
        images = [self.describe(block) for block in self.blocks if block["type"] == "image"]
        (self.agent.folder / f"session-{self.session}").touch()
        types = [block["type"] for block in self.blocks]
        self.record("prompt", text=text, images=images, blocks=types, mode=self.state["mode"])
        try:
            for name, argument in DIRECTIVE.findall(text):
                if not self.cancelled.is_set():
                    getattr(self, "do_" + name.replace("-", "_"))(argument)
        except Failure as failure:
            return self.agent.fail(self.request_id, failure)
        if self.cancelled.is_set():
            self.stop_reason = "cancelled"
            self.do_say(self.late)
        elif not self.answered:
            self.do_say(f"Got {len(images)} images: {text}")
        self.agent.send(id=self.request_id, result={"stopReason": self.stop_reason})
        if self.cancelled.is_set() and self.late:
            self.do_say(self.late)
        self.record("ended", stop_reason=self.stop_reason)
        return self.do_ask_quietly("stray") if self.strays else None

    @staticmethod
    def describe(block):
        data = binascii.a2b_base64(block["data"], strict_mode=True)
        return {"mime_type": block["mimeType"], "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}

    def request(self, title, **call):
        """Opens a permission request; calling the result waits for its outcome and answers."""
        call = {"toolCallId": os.urandom(4).hex(), "title": title, **call}
        reply = self.agent.call(
            "session/request_permission", {"sessionId": self.session, "toolCall": call, "options": OPTIONS}
        )

        def settled():
            result = reply.get()["result"]
            outcome = result["outcome"].get("optionId", "cancelled")
            self.record("permission", title=title, outcome=outcome, answers=result.get("answers"))
            return ", ".join(result.get("answers", {}).values()) or outcome

        return settled

    def request_command(self, command):
        return self.request(command, kind="execute", rawInput={"command": command})

    def do_say(self, text):
        self.answered = True
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def do_stream(self, chunks):
        for chunk in chunks.split("|"):
            self.do_say(chunk)

    def do_big(self, sizes):
        for chunk in big_chunks(*map(int, sizes.split())):
            self.do_say(chunk)

    def do_think(self, text):
        self.update("agent_thought_chunk", content={"type": "text", "text": text})

    def do_subagent(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text}, _meta={"parentToolCallId": "p"})

    def do_tool(self, title):
        call_id = os.urandom(4).hex()
        self.update("tool_call", toolCallId=call_id, title=title, status="in_progress")
        self.update("tool_call_update", toolCallId=call_id, status="completed")

    def do_plan(self, step):
        self.update("plan", entries=[{"content": step, "status": "in_progress", "priority": "high"}])

    def do_ask(self, commands):
        for command, settled in [(command, self.request_command(command)) for command in commands.split("|")]:
            self.do_say(f"{command}: {settled()}\n")

    def do_ask_quietly(self, command):
        self.answered = True
        self.request_command(command)()

    def do_edit(self, argument):
        path, _, texts = argument.partition(" ")
        old, new = texts.split("|")
        diff = {"type": "diff", "path": path, "oldText": old, "newText": new}
        self.do_say(f"{path}: {self.request(f'Edit {path}', kind='edit', content=[diff])()}\n")

    def do_question(self, argument):
        questions = [
            {"question": text.lstrip("*"), "multiSelect": text[0] == "*", "options": [{"label": x} for x in labels]}
            for text, *labels in (question.split("|") for question in argument.split(";"))
        ]
        meta = {"qwenInteractionKind": "user_question"}
        self.do_say("answers: " + self.request("Question", rawInput={"questions": questions}, _meta=meta)())

    def do_image(self, path):
        self.answered = True
        data = binascii.b2a_base64((self.state["cwd"] / path).read_bytes() if path else PIXEL_PNG, newline=False)
        self.update("agent_message_chunk", content={"type": "image", "mimeType": "image/png", "data": data.decode()})

    def do_write(self, argument):
        name, _, text = argument.partition(" ")
        path = self.state["cwd"] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def do_hold(self, name, thinking=False):
        self.record("held", name=name)
        while not self.agent.is_open(name) and not self.cancelled.wait(0.05 if thinking else GLANCE):
            if thinking:
                self.do_think("…")

    def do_busy(self, name):
        self.do_hold(name, thinking=True)

    def do_empty(self, _):
        self.answered = True

    def do_stop(self, reason):
        self.answered, self.stop_reason = True, reason

    def do_refuse(self, _):
        self.do_stop("refusal")

    def do_error(self, text):
        raise Failure(-32603, text or "Internal error")

    def do_logout(self, _):
        raise Failure(-32000, "Authentication required")

    def do_crash(self, _):
        os._exit(3)

    def do_wedge(self, _):
        self.agent.wedged = True
        self.record("wedged")
        threading.Event().wait()

    def do_child(self, _):
        self.record("child", child_pid=os.posix_spawn("/bin/sleep", ["sleep", "300"], {}))

    def do_huge(self, size):
        self.update("available_commands_update", availableCommands=[{"name": "x" * int(size)}])

    def do_noise(self, _):
        for line in (b"Loading...", b"", b"\xff\xfe", b"[1]", b"{}", b'{"id":[],"result":1}', b'{"a":' * 5000):
            self.agent.write(line)

    def do_stderr(self, text):
        os.write(2, text.encode() + b"\n")

    def do_unknown(self, _):
        self.update("weather_update", sky="clear")
        self.update("agent_message_chunk", content=None)
        self.agent.send(method="session/update", params=[])
        self.agent.update("another session", "agent_message_chunk", content={"type": "text", "text": "Not yours."})

    def do_extension(self, _):
        self.agent.send(method="vendor/notify", params={})
        self.record("extension", reply=self.agent.call("_vendor/ask", {"sessionId": self.session}).get())

    def do_late(self, text):
        self.late = text

    def do_stray(self, _):
        self.strays = True

    def do_switch(self, mode):
        self.state["mode"] = mode
        self.update("current_mode_update", currentModeId=mode)


if __name__ == "__main__":
    Agent(Path(sys.argv[1]), set(sys.argv[2:])).serve()
