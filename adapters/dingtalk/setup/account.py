"""The credentials of a DingTalk app, pasted or from a QR code. `--help` loads this, so the rest is imported on use."""

import re
from collections.abc import Callable

import click

SECRET_VARIABLE = "DINGTALK_CLIENT_SECRET"


def _credential(value: str) -> str:
    """Also keeps out what `.env` or the config would read as syntax."""
    if not re.fullmatch(r"[\w+/=.~:@#%&*!-]+", value := value.strip(), re.ASCII):
        raise click.BadParameter("that is not a DingTalk credential; copy it again from 凭证与基础信息")
    return value


def _base_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise click.BadParameter("must start with http:// or https://")
    return url and url.rstrip("/")


class DingTalkAccount:
    options = (
        click.Option(["--qr"], is_flag=True, help="Create the DingTalk app by scanning a QR code."),
        click.Option(["--client-id"], help="The Client ID of an app that exists."),
        click.Option(["--client-secret"], envvar=SECRET_VARIABLE, show_envvar=True, help="Its Client Secret."),
        click.Option(["--api-url"], callback=_base_url, help="In place of https://api.dingtalk.com."),
        click.Option(["--oapi-url"], callback=_base_url, help="In place of https://oapi.dingtalk.com."),
    )

    def __init__(
        self, ask: Callable[..., str], qr: bool, client_id: str | None, client_secret: str | None, **urls: str | None
    ) -> None:
        if qr and client_id:
            raise click.UsageError("Give --qr or --client-id, not both.")
        self.is_interactive = not (qr or client_id)
        if self.is_interactive:
            client_id = ask("Client ID (leave it empty to create an app by QR code)", default="", show_default=False)
        self._pasted = client_id and (
            _credential(client_id),
            _credential(client_secret or ask("Client Secret", hide_input=True)),
        )
        self._urls = {key: url for key, url in urls.items() if url}

    def obtain(self, show_qr: Callable[[str], None]) -> tuple[dict[str, str], dict[str, str]]:
        client_id, secret = self._pasted or self._register(show_qr)
        keys = {"client_id": client_id, "client_secret": f"${{{SECRET_VARIABLE}}}", **self._urls}
        return keys, {SECRET_VARIABLE: secret}

    def _register(self, show_qr: Callable[[str], None]) -> tuple[str, str]:
        import asyncio

        from adapters.dingtalk.settings import OAPI_URL
        from adapters.dingtalk.setup.registration import RegistrationError, register

        def show(address: str) -> None:
            show_qr(address)
            click.echo(f"Scan this with DingTalk, or open {address}\nWaiting…")

        try:
            return asyncio.run(register(self._urls.get("oapi_url", OAPI_URL), show))
        except RegistrationError as error:
            advice = "Try again, or create the app in the developer console and give --client-id."
            raise click.ClickException(f"{error}. {advice}") from None
