"""An agent written with the official ACP Python SDK, which validates all that it is sent.

Its answer is a line for each block of the prompt: an image's type and SHA-256, or the text. A text that starts with
"run " asks permission for the rest, and "wait" waits for a cancel.
"""

import asyncio
import base64
import hashlib
import sys
import uuid

COMMAND = [sys.executable, __file__]


def image_line(data, mime_type):
    return f"{mime_type} {hashlib.sha256(data).hexdigest()}"


def serve():
    import acp  # Slow, and tests import this module only for the names above.
    from acp import schema

    class Agent:
        def __init__(self):
            self.modes, self.cancels = {}, {}

        def on_connect(self, client):
            self.client = client

        async def initialize(self, protocol_version, **_):
            abilities = schema.AgentCapabilities(prompt_capabilities=schema.PromptCapabilities(image=True))
            return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=abilities)

        async def new_session(self, cwd, **_):
            offered = [schema.SessionMode(id=mode, name=mode) for mode in ("auto", "default")]
            modes = schema.SessionModeState(current_mode_id="auto", available_modes=offered)
            return schema.NewSessionResponse(session_id=uuid.uuid4().hex, modes=modes)

        async def set_session_mode(self, session_id, mode_id, **_):
            self.modes[session_id] = mode_id

        async def cancel(self, session_id, **_):
            self.cancels[session_id].set()

        async def prompt(self, session_id, prompt, **_):
            cancelled = self.cancels[session_id] = asyncio.Event()
            for block in prompt:
                if block.type == "image":
                    await self.say(session_id, image_line(base64.b64decode(block.data, validate=True), block.mime_type))
                elif block.text.startswith("run "):
                    await self.say(session_id, await self.run(session_id, block.text.removeprefix("run ")))
                else:
                    await self.say(session_id, block.text)
            if prompt[-1].text == "wait":
                await cancelled.wait()
            return schema.PromptResponse(stop_reason="cancelled" if cancelled.is_set() else "end_turn")

        async def say(self, session_id, line):
            content = schema.TextContentBlock(type="text", text=line + "\n\n")
            chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
            await self.client.session_update(session_id=session_id, update=chunk)

        async def run(self, session_id, command):
            if self.modes.get(session_id) != "default":
                return "ran unasked"
            start = schema.ToolCallStart(
                session_update="tool_call",
                tool_call_id="1",
                title="Run",
                kind="execute",
                raw_input={"command": command},
            )
            await self.client.session_update(session_id=session_id, update=start)
            reply = await self.client.request_permission(
                session_id=session_id,
                tool_call=schema.ToolCallUpdate(tool_call_id="1"),
                options=[schema.PermissionOption(option_id="yes", kind="allow_once", name="Yes")],
            )
            return reply.outcome.outcome

    asyncio.run(acp.run_agent(Agent()))


if __name__ == "__main__":
    serve()
