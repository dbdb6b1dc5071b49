"""The credentials of a DingTalk app, pasted or from a QR code. `--help` loads this, so the rest is imported on use."""

from collections.abc import Callable

import click

from adapters.dingtalk.texts import phrase
from bridge.app.setup.account import AccountSetup, Credentials, base_url


class DingTalkAccount(AccountSetup):
    platform = phrase("setup.platform")
    id_key = "client_id"
    secret_key = "client_secret"
    secret_variable = "DINGTALK_CLIENT_SECRET"
    labels = ("Client ID", "Client Secret")
    options = (
        click.Option(["--qr"], is_flag=True, help="Create the DingTalk app by scanning a QR code."),
        click.Option(["--client-id"], help="The Client ID of an app that exists."),
        click.Option(["--client-secret"], envvar=secret_variable, show_envvar=True, help="Its Client Secret."),
        click.Option(["--api-url"], callback=base_url, help="In place of https://api.dingtalk.com."),
        click.Option(["--oapi-url"], callback=base_url, help="In place of https://oapi.dingtalk.com."),
    )

    async def register(self, show: Callable[[str], None]) -> Credentials:
        from adapters.dingtalk.settings import OAPI_URL
        from adapters.dingtalk.setup.registration import register

        return Credentials(*await register(self.keys.get("oapi_url", OAPI_URL), show))
