"""The credentials of a WeCom robot, pasted or from a QR code. `--help` loads this, so the rest is imported on use."""

import re
from collections.abc import Callable

import click

from adapters.wecom.texts import phrase
from bridge.app.setup.account import AccountSetup, Credentials, base_url


def _socket_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"wss?://[^\s/]+\S*", url):
        raise click.BadParameter(phrase("setup.not_a_socket"))
    return url


class WeComSetup(AccountSetup):
    platform = phrase("setup.platform")
    id_key = "bot_id"
    secret_key = "secret"
    secret_variable = "WECOM_SECRET"
    labels = ("BotID", "Secret")
    options = (
        click.Option(["--qr"], is_flag=True, help="Create the WeCom robot by scanning a QR code."),
        click.Option(["--bot-id"], help="The BotID of a robot that exists."),
        click.Option(["--secret"], envvar=secret_variable, show_envvar=True, help="Its Secret."),
        click.Option(["--ws-url"], callback=_socket_url, help="In place of wss://openws.work.weixin.qq.com."),
        click.Option(["--qr-url"], callback=base_url, help="In place of https://work.weixin.qq.com."),
    )

    async def register(self, show: Callable[[str], None]) -> Credentials:
        from adapters.wecom.registration import QR_URL, register

        return await register(self.keys.get("qr_url", QR_URL), show)

    def channel_keys(self, credentials: Credentials) -> dict[str, str]:
        return {key: value for key, value in super().channel_keys(credentials).items() if key != "qr_url"}
