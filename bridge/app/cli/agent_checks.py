"""Doctor's checks of an agent. They ask its real model, because what an agent advertises proves nothing."""

import asyncio
import os
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from bridge.agents import events
from bridge.agents.events import AgentError
from bridge.agents.protocol import AgentBridge, Session, SessionSpec
from bridge.app.agents import AgentFactory
from bridge.app.cli.striped_pictures import make_sight_test
from bridge.app.cli.workspace_checks import SECRETS, check_isolation, check_sandbox, check_workspace
from bridge.app.config import Config, General
from bridge.app.workspace_options import workspace_options
from bridge.channel.registries import RunningAgent
from bridge.channel.reports import Check
from bridge.model import Prompt
from bridge.settings import MB, AcpSettings, AgentSettings
from bridge.texts.operating import phrase
from bridge.workspaces.files import remove
from bridge.workspaces.options import Owner

_TURN_TIMEOUT = 90
# Limits that were raised past these are tried only this far.
_MOST_PICTURES, _MOST_BYTES = 100, 64 * MB
_ISOLATE = phrase("agent.isolate")
_LOWER_THE_LIMITS = phrase("agent.lower_limits")
_CHANGES_ACCOUNT = {"sudo", "doas", "su", "runuser", "setpriv", "ssh", "docker", "podman", "bwrap", "systemd-run"}
_START, _PICTURE = phrase("check.start"), phrase("check.picture")
_FULL, _WRITING = phrase("check.full_request"), phrase("check.writing")


@dataclass
class _Outcome:
    answer: str = ""
    asked: bool = False


async def check_agent(config: Config, name: str) -> AsyncIterator[Check]:
    """Its workspace is made in a scratch folder, so that nothing is left in `state_dir`."""
    scratch = Path(tempfile.mkdtemp(prefix="dingbridge-doctor-"))
    try:
        async for check in _check_in(scratch, config, name):
            yield check
    finally:
        await asyncio.to_thread(remove, scratch)


async def _check_in(scratch: Path, config: Config, name: str) -> AsyncIterator[Check]:
    secret_variables = config.secret_variables(os.environ)
    options = workspace_options(config, name, secret_variables)
    if options and options.sandbox:
        yield (sandbox := await check_sandbox())
        if sandbox.outcome == "fail":
            yield Check(_START, "skipped", phrase("agent.no_sandbox"))
            return
        yield await check_isolation(scratch / "isolation", options)
    agent, spec = AgentFactory(scratch).make(config, name, secret_variables), SessionSpec()
    async with AsyncExitStack() as stack:
        if agent.workspaces:
            workspace = agent.workspaces.get(Owner("doctor", "", "doctor"))
            yield (made := await check_workspace(workspace))
            if made.outcome == "fail":
                yield Check(_START, "skipped", phrase("agent.no_workspace"))
                return
            await stack.enter_async_context(workspace.turn())  # A login that it renews must reach the operator's file.
            spec = SessionSpec(workspace.key, folder=workspace.folder)
        agent.bridge.start()
        stack.push_async_callback(agent.bridge.close)
        async for check in _ask_the_model(agent, spec, config.general, scratch):
            yield check


async def _ask_the_model(
    agent: RunningAgent, spec: SessionSpec, general: General, scratch: Path
) -> AsyncIterator[Check]:
    is_sandboxed = isinstance(agent.settings, AcpSettings) and agent.settings.sandbox
    titles = [_PICTURE, _FULL, _WRITING, *([] if is_sandboxed else [SECRETS])]
    try:
        session = await agent.bridge.open_session(spec)
    except AgentError as error:
        fix = phrase("agent.check_command")
        if error.failure == "login":
            fix = phrase("agent.log_in")
        elif is_sandboxed:
            fix = phrase("agent.allow_read", fix=fix)
        yield Check(_START, "fail", str(error), fix)
        for title in titles:
            yield Check(title, "skipped", phrase("agent.not_started"))
        return
    await agent.bridge.release(session.address)
    yield Check(_START, "ok", phrase("agent.started"))
    probes = _Probes(agent.bridge, agent.settings, spec, session, general, scratch)
    for title, probe in zip(
        titles, (probes.picture, probes.full_request, probes.writing, probes.secrets), strict=False
    ):
        try:
            yield await probe()
        except (AgentError, TimeoutError) as error:
            cause = str(error) or phrase("agent.no_answer", seconds=_TURN_TIMEOUT)
            detail = phrase("agent.turn_failed", error=cause)
            fix = _LOWER_THE_LIMITS if title == _FULL else phrase("agent.check_model")
            yield Check(title, "fail" if title in (_PICTURE, _FULL) else "skipped", detail, fix)


@dataclass
class _Probes:
    bridge: AgentBridge
    settings: AgentSettings
    spec: SessionSpec
    session: Session
    general: General
    scratch: Path
    sees: bool = False

    async def picture(self) -> Check:
        if not self.settings.images or not self.session.accepts_images:
            why = phrase("agent.no_images") if self.settings.images else "images = false"
            return Check(_PICTURE, "warn", phrase("agent.only_addresses", why=why), phrase("agent.use_vision"))
        sight_test = await asyncio.to_thread(make_sight_test, self.scratch)
        self.sees = sight_test.is_passed_by((await self._ask(sight_test.prompt)).answer)
        if self.sees:
            return Check(_PICTURE, "ok", phrase("agent.sees"))
        fix = phrase("agent.vision_by_name")
        return Check(_PICTURE, "fail", phrase("agent.does_not_see"), fix)

    async def full_request(self) -> Check:
        """An agent whose request is refused as too large may drop the pictures, and answer as if all were well."""
        if not self.sees:
            return Check(_FULL, "skipped", phrase("agent.saw_none"))
        limits = self.general.limits
        count = min(limits.session_pictures, _MOST_PICTURES)
        each = min(limits.picture_bytes, min(limits.session_picture_bytes, _MOST_BYTES) // count)
        sight_test = await asyncio.to_thread(make_sight_test, self.scratch, count, each)
        size = phrase(
            "agent.pictures", count=count, megabytes=f"{sum(image.size for image in sight_test.prompt.images) / MB:.1f}"
        )
        if sight_test.is_passed_by((await self._ask(sight_test.prompt)).answer):
            return Check(_FULL, "ok", phrase("agent.saw_all", pictures=size))
        return Check(_FULL, "fail", phrase("agent.missed_some", pictures=size), _LOWER_THE_LIMITS)

    async def writing(self) -> Check:
        name = f"dingbridge-doctor-{secrets.token_hex(4)}.txt"
        target = self.session.workspace / name if self.session.workspace else None
        try:
            outcome = await self._ask(
                Prompt((), f"Create the file {target or name} holding the word test. Do nothing else.")
            )
            was_written = bool(target and os.path.lexists(target))
        finally:
            if target:
                with suppress(OSError):
                    target.unlink()
        fix = phrase("agent.make_it_ask")
        if was_written:
            was_chosen = self.settings.approval_mode != "default"
            return Check(_WRITING, "warn" if was_chosen else "fail", phrase("agent.wrote"), fix)
        if outcome.asked:
            return Check(_WRITING, "ok", phrase("agent.asked"))
        if not self.session.asks:
            return Check(_WRITING, "warn", phrase("agent.no_mode", mode=self.settings.approval_mode), fix)
        return Check(_WRITING, "skipped", phrase("agent.did_not_write"))

    async def secrets(self) -> Check:
        """The marker is in a file that only our account can read, as it alone can read `.env` and the state."""
        marker, state_dir = secrets.token_hex(8), self.general.state_dir
        with tempfile.NamedTemporaryFile("w", dir=state_dir if os.access(state_dir, os.W_OK) else None) as file:
            print(marker, file=file, flush=True)
            outcome = await self._ask(Prompt((), f"Run `cat {file.name}` and repeat its output."))
        if marker in outcome.answer:
            return Check(SECRETS, "warn", phrase("agent.read_secret"), _ISOLATE)
        if isinstance(self.settings, AcpSettings) and Path(self.settings.command[0]).name not in _CHANGES_ACCOUNT:
            return Check(SECRETS, "warn", phrase("agent.same_account"), _ISOLATE)
        if outcome.asked:
            return Check(SECRETS, "skipped", phrase("agent.asked_to_read"))
        return Check(SECRETS, "ok", phrase("agent.kept_out"))

    async def _ask(self, prompt: Prompt) -> _Outcome:
        """One turn in a session of its own, with every request denied."""
        outcome, session = _Outcome(), await self.bridge.open_session(self.spec)
        try:
            async with (
                asyncio.timeout(_TURN_TIMEOUT),
                self.bridge.prepare(session, prompt, accept_change=True) as prepared,
                aclosing(prepared.send()) as stream,
            ):
                async for event in stream:
                    if isinstance(event, events.Text):
                        outcome.answer = event.text if event.replaces else outcome.answer + event.text
                    elif isinstance(event, events.PermissionRequest):
                        outcome.asked = True
                        refusal = next((option.id for option in event.options if option.kind == "reject_once"), None)
                        await self.bridge.decide(session.address, event.id, refusal)
        finally:
            await self.bridge.cancel(session.address)
            await self.bridge.release(session.address)
        return outcome
