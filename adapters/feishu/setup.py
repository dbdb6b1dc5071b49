"""The credentials of a Feishu app, pasted or from a QR code. `--help` loads this, so the rest is imported on use."""

from collections.abc import Callable

import click

from adapters.feishu.texts import phrase
from bridge.app.setup.account import AccountSetup, Credentials, base_url


class FeishuSetup(AccountSetup):
    platform = phrase("setup.platform")
    id_key = "app_id"
    secret_key = "app_secret"
    secret_variable = "FEISHU_APP_SECRET"
    labels = ("App ID", "App Secret")
    options = (
        click.Option(["--qr"], is_flag=True, help="Create the Feishu or Lark app by scanning a QR code."),
        click.Option(["--app-id"], help="The App ID of an app that exists."),
        click.Option(["--app-secret"], envvar=secret_variable, show_envvar=True, help="Its App Secret."),
        click.Option(["--api-url"], callback=base_url, help="For Lark, https://open.larksuite.com."),
    )

    async def register(self, show: Callable[[str], None]) -> Credentials:
        from adapters.feishu.registration import register
        from adapters.feishu.settings import API_URL

        return await register(self.keys.get("api_url", API_URL), show)
