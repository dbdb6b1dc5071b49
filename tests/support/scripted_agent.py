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
    <<message ID TEXT>>   a chunk with that `messageId`
    <<aside TEXT>>        a message that stands alone, as a background task's result does
    <<block JSON>>        a chunk with that content block, such as a `resource`, `resource_link` or `audio`
    <<usage IN OUT COST>> reports those tokens and, with COST, that many more USD
    <<later GATE>>        ends the turn here. The directives after it run with no prompt open, after `release(GATE)`
                          or at once with no GATE, and "unprompted_ended" (stop_reason) is recorded
    <<background GATE>>   the same, but as Qwen Code does it: reports a task meanwhile, and its own turn's start and end
    <<ask-call JSON>>     asks permission for that tool call, which needs a `title`; says `TITLE: OUTCOME`
    <<think TEXT>>        a thought
    <<subagent TEXT>>     a sub-agent's chunk
    <<tool TITLE>>        a tool call that starts and completes; `<<say x>><<tool y>><<say z>>` narrates x
    <<plan STEP>>         a plan
    <<ask COMMAND>>       asks permission, then says `COMMAND: OUTCOME` and a newline. OUTCOME is `once`, `always`,
                          `reject` (the option ids) or `cancelled`. Repeat it to ask in turn
    <<ask A|B>>           several requests open at once
    <<ask-named CMD|NAME>> the same as `ask`, with NAME as the name of the lasting option
    <<mode NAME>>         goes to that mode and reports it; after `<<stuck-mode NAME>>` it refuses to leave it
    <<ask-quietly CMD>>   asks and says nothing, as Qwen Code does after a refusal
    <<ask-briefly CMD>>   announces the whole command and asks about its start, as Kimi does; says OUTCOME
    <<edit PATH OLD|NEW>> asks permission with a diff; says `PATH: OUTCOME`
    <<question Q|A|B>>    a multiple-choice question, then says `answers: A`, or `answers: ` and the OUTCOME.
                          `;` parts several questions, and a `*` before Q allows several choices
    <<image PATH>>        outputs that file as a picture; with no PATH, `PIXEL_PNG`
    <<write PATH TEXT>>   writes a file in the session's cwd
    <<mcp TOOL JSON>>     calls that tool of the session's first MCP server, says nothing, and records "tool_result"
                          (tool, text, is_error, images)
    <<hold NAME>>         records "held" and waits for `release(NAME)` or a cancel. NAME is optional
    <<busy NAME>>         the same, with a thought every 50 ms
    <<empty>>             no answer
    <<stop REASON>>       ends with that stop reason; `<<refuse>>` is `<<stop refusal>>`
    <<error TEXT>>        fails the prompt with -32603; `<<logout>>` fails it with -32000
    <<error-data TEXT>>   the same, with TEXT in the error's `data.message`
    <<evict>>             unloads the session without saying so
    <<crash>>             exits with code 3
    <<wedge>>             records "wedged", then ignores everything: cancels, end of input and SIGTERM
    <<child>>             starts a long-lived child and records "child" with its `child_pid`
    <<huge BYTES>>        an ignorable update of that size on one line
    <<noise>>             junk on stdout
    <<stderr TEXT>>       a line on stderr
    <<echo>>              the whole prompt's text on stderr, after `Received: `
    <<unknown>>           unknown and malformed updates
    <<extension BYTES>>   an unknown notification and request, of any size; records "extension" with the `reply`
    <<late TEXT>>         on a cancel, says TEXT both before and after ending the turn; put it before a hold
    <<stray>>             asks permission after the turn has ended
    <<withdraw CMD>>      asks permission, takes the request back once `release("withdraw")`, and says `CMD: OUTCOME`

Flags: --no-images, --no-modes, --config-modes (modes through configOptions), --refuse-mode, --load-only, --no-resume,
--terse-resume (lists no modes on a resume), --deaf (stops reading once it has set a session's mode), --no-asking-mode,
--no-close, --qwen-close (Qwen Code's private call instead), --login (wants a login until `release("login")`),
--key-login (wants `authenticate`, and OPENAI_API_KEY=good, as Codex wants a key),
--broken (exits at start until `release("start")`), --gated (does not answer `initialize` until `release("start")`).

Each record is a dict with `kind`, `pid` and `at`. Kinds and their other keys: started (env, cwd), initialize,
new, resume, load (session, cwd, servers), close, cancel (session), mode (session, mode),
prompt (session, mode, model: `small` or `large`, text, blocks: the types in order,
images: [{mime_type, sha256, size}]), permission (session, title, outcome, answers), ended (session, stop_reason),
authenticate (method), held (session, name), garbled (a line that was not JSON), and those named above.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from tests.support import scripted_process

PIXEL_PNG = scripted_process.PIXEL_PNG


def big_answer(count, size):
    return "".join(scripted_process.big_chunks(count, size))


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
        return [sys.executable, "-I", "-S", scripted_process.__file__, str(self.folder), *flags]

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
        deadline = time.monotonic() + timeout
        while len(found := self.records(kind, **fields)) < count:
            assert time.monotonic() < deadline, f"no {kind} {count} {fields} in {[r['kind'] for r in self._records]}"
            await asyncio.sleep(scripted_process.GLANCE)
        return found[count - 1]

    def release(self, name=""):
        """Opens that gate for good, for present and later holds."""
        (self.folder / f"gate-{name}").touch()

    def forget_sessions(self):
        for saved in self.folder.glob("session-*"):
            saved.unlink()
