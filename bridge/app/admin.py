"""What the command line can ask of a running bridge."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict

from bridge.app.admin_client import AdminError
from bridge.app.asking import Asker
from bridge.app.config_file import ConfigError
from bridge.app.reloading import ReloadReport
from bridge.app.sending import BadRequest, ScriptSender
from bridge.app.status import Status
from bridge.channel.access import Access
from bridge.channel.admission import Admission
from bridge.channel.console import Console
from bridge.channel.settings import CurrentSettings
from bridge.model import Json, StoreError


class AdminCommands:
    def __init__(
        self,
        access: Access,
        admission: Admission,
        drop_revoked: Callable[[], Awaitable[None]],
        reload: Callable[[str | None], Awaitable[ReloadReport]],
        status: Status,
        sender: ScriptSender,
        asker: Asker,
        console: Console | None,
        settings: CurrentSettings,
    ) -> None:
        self._access = access
        self._admission = admission
        self._drop_revoked = drop_revoked
        self._reload = reload
        self._asker = asker
        self._sender = sender
        self._console = console
        self._settings = settings
        self._status = status

    async def reply(self, command: str, body: bytes) -> Json:
        try:
            return {"result": await self._run(command, body)}
        except (ConfigError, BadRequest) as error:
            return {"error": str(error), "exit_code": 2}
        except (AdminError, StoreError) as error:
            return {"error": str(error), "exit_code": 1}

    async def _run(self, command: str, body: bytes) -> object:
        if command in ("send", "ask"):  # Their bodies may be large, so they are read off the loop.
            return await (self._sender.send(body) if command == "send" else self._asker.ask(body))
        access, arguments = self._access, json.loads(body)
        match command:
            case "status":
                return await self._status.report()
            case "reload":
                return asdict(await self._reload(arguments["channel"]))
            case "ask.result":
                return await self._asker.result(arguments["id"], arguments["wait"])
            case "console":
                return {"url": self._login_url()}
            case "pairing.list":
                return [asdict(pairing) for pairing in access.pairings()]
            case "pairing.approve":
                extra = "admin" if arguments.get("admin") else "members" if arguments.get("members") else ""
                if grants := await self._admission.admit(arguments["code"], extra=extra):
                    return [asdict(grant) for grant in grants]
                raise AdminError("no open request has that code; a code lasts a day. See `dingbridge pairing list`")
            case "pairing.revoke":
                if revoked := await access.revoke(arguments["subject"], arguments["channel"]):
                    await self._drop_revoked()
                    return [asdict(pairing) | {"still_listed": access.is_listed(pairing)} for pairing in revoked]
                raise AdminError("nobody was paired under that id; someone in allow_users is removed in the config")
        raise AdminError(f"the running bridge does not know the command {command!r}; restart it after an upgrade")

    def _login_url(self) -> str:
        if not self._console or not self._status.http_url:
            raise AdminError(self._status.http_problem or "no console is installed")
        return (self._settings().public_url or self._status.http_url) + self._console.login_path()
