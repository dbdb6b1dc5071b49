"""A `FakeDaemon` that runs its own turns and records them, as `ScriptedAgent` does.

It knows the directives `say`, `message`, `block`, `tool`, `plan`, `stop`, `background`, `hold`, `error` and `crash`.
A crash ends only its own turn.
"""

import hashlib
import json
import time
from collections import defaultdict

from tests.support.fake_daemon import FakeDaemon
from tests.support.scripted_process import DIRECTIVE

_ERRORS = {"error": {"code": "-32603"}, "crash": {"message": "agent channel closed mid-request"}}


class ScriptedDaemon(FakeDaemon):
    """Each of `prompts` also has its `turn`, and as `load` the picture bytes that other turns held when it came.

    `untraceable` holds the turns whose events were dropped before anyone had asked for them.
    """

    def __init__(self, workspace):
        super().__init__(workspace)
        self.prompts = []
        self.untraceable = set()
        self._unread = defaultdict(set)
        self._open_gates = set()
        self._directives_left = {}
        self._in_background = []

    @property
    def running(self):
        return [turn for session in self.sessions.values() for turn in session.running]

    def release(self, name):
        self._open_gates.add(name)
        for _, session, directives in [each for each in self._in_background if each[0] == name]:
            self._directives_left[session.begin_own_turn().id] = directives
        for turn in self.running:
            self._go_on(turn)

    def unload(self, session):
        self.untraceable |= self._unread.pop(session.id, set())
        super().unload(session)

    async def _events(self, request):
        self._unread.pop(request.match_info["session"], None)
        return await super()._events(request)

    def admitted(self, turn):
        self._unread[turn.session.id].add(turn.id)
        *references, words = turn.blocks
        context, _, text = words["text"].rpartition("[End of context]\n\n")  # A recap quotes old directives.
        pictures = [turn.session.attachments[reference["attachmentId"]] for reference in references]
        self.prompts.append(
            {
                "at": time.time(),
                "context": context,
                "text": text,
                "images": [{"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)} for data in pictures],
                "turn": turn,
                "load": sum(block.get("size", 0) for each in self.running if each is not turn for block in each.blocks),
            }
        )
        self._directives_left[turn.id] = DIRECTIVE.findall(text)
        self._go_on(turn)

    def _go_on(self, turn):
        directives = self._directives_left[turn.id]
        while directives:
            name, argument = directives[0]
            if name == "hold" and argument not in self._open_gates:
                return None
            if name in _ERRORS:
                return turn.fail(**_ERRORS[name])
            if name == "stop":
                return turn.end(stop_reason=argument)
            if name == "background":
                self._in_background.append((argument, turn.session, directives[1:]))
                turn.session.has_tasks = True
                break
            if name == "say":
                turn.say(argument)
            elif update := _update(name, argument, f"call-{len(directives)}"):
                turn.publish("session_update", {"update": turn.record(update)})
            del directives[0]
        return turn.end()


def _update(name, argument, call_id):
    match name:
        case "message":
            message_id, _, text = argument.partition(" ")
            content = {"type": "text", "text": text}
            return {"sessionUpdate": "agent_message_chunk", "messageId": message_id, "content": content}
        case "block":
            return {"sessionUpdate": "agent_message_chunk", "content": json.loads(argument)}
        case "tool":
            return {"sessionUpdate": "tool_call", "toolCallId": call_id, "title": argument, "status": "completed"}
        case "plan":
            return {"sessionUpdate": "plan", "entries": [{"content": argument, "status": "in_progress"}]}
    return None
