"""The process behind `ScriptedAgent`, which describes it. It needs only the standard library."""

import binascii
import hashlib
import itertools
import json
import os
import queue
import re
import signal
import subprocess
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
MODELS = {
    "currentModelId": "small",
    "availableModels": [{"modelId": "small", "name": "Small"}, {"modelId": "large", "name": "Large"}],
}
GLANCE = 0.005


def big_chunks(count, size):
    return (f"{number} ".ljust(size - 1, "x") + "\n" for number in range(count))


class Failure(Exception):
    """A JSON-RPC error: its code, its message and perhaps its data."""


class Agent:
    def __init__(self, folder, flags):
        self.folder, self.flags = folder, flags
        self.journal = os.open(folder / "records.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.output = threading.Lock()
        self.ids = itertools.count()
        self.replies, self.sessions, self.turns = {}, {}, {}
        self.wedged = self.logged_in = False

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
        arrived_at = time.time()
        try:
            message = json.loads(line)
        except ValueError:
            return self.record("garbled")
        method, params = message.get("method"), message.get("params")
        if method is None:
            return self.replies.pop(message["id"]).put(message)
        if method == "session/cancel":
            self.record("cancel", session=params["sessionId"])
            self.sessions.get(params["sessionId"], {}).get("own_turn_cancelled", threading.Event()).set()
            return self.turns[params["sessionId"]].cancelled.set() if params["sessionId"] in self.turns else None
        try:
            if method == "session/prompt":
                return Turn(self, message["id"], params, arrived_at).start()
            return self.send(id=message["id"], result=self.answer(method, params))
        except Failure as failure:
            return self.fail(message["id"], failure)

    def fail(self, request_id, failure):
        self.send(id=request_id, error=dict(zip(("code", "message", "data"), failure.args, strict=False)))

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
            hello = {"protocolVersion": 1, "agentInfo": {"name": name, "version": "1"}, "agentCapabilities": abilities}
            return hello | {
                "authMethods": [{"id": "chat-gpt"}, {"id": "api-key"}] if "--key-login" in self.flags else []
            }
        if method == "authenticate":
            self.record("authenticate", method=params["methodId"])
            self.logged_in = os.environ.get("OPENAI_API_KEY") == "good"
            return {}
        if method == "session/new" or (method == "session/resume" and resumes) or (method == "session/load" and loads):
            return self.open(method.removeprefix("session/"), session, params)
        if method == "session/set_model":
            self.sessions[session]["model"] = params["modelId"]
            return {}
        if method == ("session/set_config_option" if "--config-modes" in self.flags else "session/set_mode"):
            if self.flags & {"--refuse-mode", "--no-modes"} or self.sessions[session].get("stuck"):
                raise Failure(-32603, "The mode cannot be changed")
            mode = self.sessions[session]["mode"] = params.get("modeId") or params["value"]
            self.record("mode", session=session, mode=mode)
            self.wedged = "--deaf" in self.flags
            return self.modes(mode) if "--config-modes" in self.flags else {}
        if (method == "session/close" and closes) or (method.startswith("qwen/") and "--qwen-close" in self.flags):
            self.sessions.pop(session, None)
            self.record("close", session=session)
            return {}
        raise Failure(-32601, "Method not found")

    def open(self, how, session, params):
        if "--login" in self.flags and not self.is_open("login"):
            raise Failure(-32000, "Authentication required")
        if "--key-login" in self.flags and not self.logged_in:
            raise Failure(-32000, "Authentication required")
        if how == "new":
            session = os.urandom(8).hex()
        elif not (self.folder / f"session-{session}").exists():
            raise Failure(-32002, "Resource not found")
        if how == "load":
            self.update(session, "agent_message_chunk", content={"type": "text", "text": "An old answer."})
        self.sessions[session] = {"cwd": Path(params["cwd"]), "mode": "auto", "model": "small"}
        self.sessions[session]["servers"] = params["mcpServers"]
        self.record(how, session=session, cwd=params["cwd"], servers=params["mcpServers"])
        if how == "new":
            return {"sessionId": session, "models": MODELS, **self.modes("auto")}
        return None if "--terse-resume" in self.flags else {"models": MODELS, **self.modes("auto")}

    def modes(self, current):
        if "--no-modes" in self.flags:
            return {}
        modes = [mode for mode in MODES if mode != "default" or "--no-asking-mode" not in self.flags]
        if "--config-modes" in self.flags:
            choices = [{"value": mode, "name": mode} for mode in modes]
            option = {"id": "approval", "category": "mode", "type": "select", "name": "Mode", "options": choices}
            return {"configOptions": [{**option, "currentValue": current}]}
        return {"modes": {"currentModeId": current, "availableModes": [{"id": mode, "name": mode} for mode in modes]}}


class Turn(threading.Thread):
    def __init__(self, agent, request_id, params, arrived_at):
        super().__init__(daemon=True)
        self.arrived_at = arrived_at
        self.agent, self.request_id, self.session = agent, request_id, params["sessionId"]
        if self.session not in agent.sessions:
            raise Failure(-32603, "Session not found")
        self.state, self.blocks = agent.sessions[self.session], params["prompt"]
        self.cancelled = threading.Event()
        self.stop_reason, self.answered, self.late, self.strays = "end_turn", False, "", False
        self.afterwards = None
        agent.turns[self.session] = self

    def record(self, kind, **fields):
        self.agent.record(kind, session=self.session, **fields)

    def update(self, kind, **fields):
        self.agent.update(self.session, kind, **fields)

    def run(self):
        text = "".join(block["text"] for block in self.blocks if block["type"] == "text")
        # The bridge's own context is kept apart, since a recap in it quotes the directives of earlier turns.
        context, text = re.fullmatch(
            r"(?s)(\[(?:Context|背景).*?\n\[(?:End of context|背景结束)\]\n\n|)(.*)", text
        ).groups()
        images = [self.describe(block) for block in self.blocks if block["type"] == "image"]
        (self.agent.folder / f"session-{self.session}").touch()
        types = [block["type"] for block in self.blocks]
        self.record(
            "prompt",
            arrived_at=self.arrived_at,
            text=text,
            context=context,
            images=images,
            blocks=types,
            mode=self.state["mode"],
            model=self.state["model"],
        )
        try:
            self.perform(DIRECTIVE.findall(text))
        except Failure as failure:
            return self.agent.fail(self.request_id, failure)
        if self.cancelled.is_set():
            self.stop_reason = "cancelled"
            self.do_say(self.late)
        elif not self.answered:
            self.do_say(f"Got {len(images)} images: {text}")
        ending = [{"id": self.request_id, "result": {"stopReason": self.stop_reason}}]
        if self.cancelled.is_set() and self.late:
            update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": self.late}}
            ending.append({"method": "session/update", "params": {"sessionId": self.session, "update": update}})
        # One write, so that the late chunk never lands in the next turn.
        self.agent.write(b"\n".join(json.dumps({"jsonrpc": "2.0", **message}).encode() for message in ending))
        self.record("ended", stop_reason=self.stop_reason)
        if self.afterwards and not self.cancelled.is_set():
            self.go_on_unprompted()
        return self.do_ask_quietly("stray") if self.strays else None

    def perform(self, directives):
        for position, (name, argument) in enumerate(directives):
            if self.cancelled.is_set():
                return
            if name in ("later", "background"):
                self.afterwards = (name, argument, directives[position + 1 :])
                if name == "background":
                    self.report_tasks(1)
                return
            getattr(self, "do_" + name.replace("-", "_"))(argument)

    def report_tasks(self, change):
        self.state["tasks"] = self.state.get("tasks", 0) + change
        report = {"sessionId": self.session, "holds": [{"category": "agent"}] * self.state["tasks"]}
        self.agent.send(method="qwen/notify/channel/active-work", params={"sessions": [report]})

    def go_on_unprompted(self):
        how, gate, directives = self.afterwards
        self.record("held", name=gate)
        while gate and not self.agent.is_open(gate) and self.agent.sessions.get(self.session) is self.state:
            time.sleep(GLANCE)
        if self.agent.sessions.get(self.session) is not self.state:
            return
        self.cancelled = self.state["own_turn_cancelled"] = threading.Event()
        if how == "background":
            self.agent.call("_qwencode/start_turn", {"sessionId": self.session}).get()
        self.perform(directives)
        reason = "cancelled" if self.cancelled.is_set() else "end_turn"
        if how == "background":
            self.report_tasks(-1)
            self.agent.send(method="_qwencode/end_turn", params={"sessionId": self.session, "reason": reason})
        self.record("unprompted_ended", stop_reason=reason)

    @staticmethod
    def describe(block):
        data = binascii.a2b_base64(block["data"], strict_mode=True)
        return {"mime_type": block["mimeType"], "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}

    def request(self, title, options=OPTIONS, **call):
        """Opens a permission request; calling the result waits for its outcome and answers."""
        call = {"toolCallId": os.urandom(4).hex(), "title": title, **call}
        reply = self.agent.call(
            "session/request_permission", {"sessionId": self.session, "toolCall": call, "options": options}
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

    def do_message(self, argument):
        self.answered = True
        message_id, _, text = argument.partition(" ")
        self.update("agent_message_chunk", content={"type": "text", "text": text}, messageId=message_id)

    def do_aside(self, text):
        meta = {"source": "background_notification_response", "qwenDiscreteMessage": True}
        self.update("agent_message_chunk", content={"type": "text", "text": text}, _meta=meta)

    def do_block(self, content):
        self.answered = True
        self.update("agent_message_chunk", content=json.loads(content))

    def do_usage(self, amounts):
        read, written, *cost = amounts.split()
        usage = {"inputTokens": int(read), "outputTokens": int(written)}
        self.update("agent_message_chunk", content={"type": "text", "text": ""}, _meta={"usage": usage})
        if cost:
            self.state["cost"] = self.state.get("cost", 0) + float(cost[0])
            self.update("usage_update", used=1, size=2, cost={"amount": self.state["cost"], "currency": "USD"})

    def do_ask_call(self, call):
        call = json.loads(call)
        self.do_say(f"{call['title']}: {self.request(**call)()}\n")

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

    def do_ask_named(self, argument):
        command, name = argument.split("|")
        options = [OPTIONS[0] | {"name": name}, *OPTIONS[1:]]
        self.do_say(f"{command}: {self.request(command, options, kind='execute', rawInput={'command': command})()}\n")

    def do_mode(self, mode):
        self.state["mode"] = mode
        if "--config-modes" in self.agent.flags:
            self.update("config_option_update", **self.agent.modes(mode))
        else:
            self.update("current_mode_update", currentModeId=mode)

    def do_stuck_mode(self, mode):
        self.state["stuck"] = True
        self.do_mode(mode)

    def do_ask_quietly(self, command):
        self.answered = True
        self.request_command(command)()

    def do_ask_briefly(self, command):
        def words(text):
            return [{"type": "content", "content": {"type": "text", "text": text}}]

        self.update("tool_call", toolCallId="brief", title="Bash", status="pending", content=words(command))
        self.do_say(self.request("Bash", toolCallId="brief", content=words(f"{command[:10]}…"))())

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

    def do_mcp(self, argument):
        name, _, arguments = argument.partition(" ")
        server = self.state["servers"][0]
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "scripted", "version": "1"},
        }
        call = {"name": name, "arguments": json.loads(arguments or "{}")}
        command, env = [server["command"], *server["args"]], {each["name"]: each["value"] for each in server["env"]}
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=-1) as relay:
            for number, (method, params) in enumerate([("initialize", hello), ("tools/call", call)]):
                request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
                os.write(relay.stdin.fileno(), json.dumps(request).encode() + b"\n")
                if not (reply := json.loads(relay.stdout.readline() or "{}")):
                    break
        failure = {"type": "text", "text": reply.get("error", {}).get("message", "the server hung up")}
        result = reply.get("result", {"content": [failure], "isError": True})
        self.record(
            "tool_result",
            tool=name,
            text="".join(block.get("text", "") for block in result["content"]),
            is_error=result["isError"],
            images=[self.describe(block) for block in result["content"] if block["type"] == "image"],
        )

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

    def do_error_data(self, text):
        raise Failure(-32603, "Internal error", {"message": text})

    def do_logout(self, _):
        raise Failure(-32000, "Authentication required")

    def do_evict(self, _):
        del self.agent.sessions[self.session]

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

    def do_echo(self, _):
        self.do_stderr("Received: " + self.blocks[-1]["text"])

    def do_unknown(self, _):
        self.update("weather_update", sky="clear")
        self.update("agent_message_chunk", content=None)
        self.agent.send(method="session/update", params=[])
        self.agent.update("another session", "agent_message_chunk", content={"type": "text", "text": "Not yours."})

    def do_extension(self, size):
        self.agent.send(method="vendor/notify", params={})
        self.record("extension", reply=self.agent.call("_vendor/ask", {"pad": "x" * int(size or 0)}).get())

    def do_late(self, text):
        self.late = text

    def do_stray(self, _):
        self.strays = True

    def do_withdraw(self, command):
        settled = self.request_command(command)
        self.do_hold("withdraw")
        self.agent.send(method="$/cancel_request", params={"requestId": max(self.agent.replies)})
        self.do_say(f"{command}: {settled()}\n")


if __name__ == "__main__":
    Agent(Path(sys.argv[1]), set(sys.argv[2:])).serve()
