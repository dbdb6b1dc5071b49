"""What `init` needs of a chat platform: a robot's id and secret, pasted or from a scanned QR code."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import click

from bridge.texts.operating import phrase


class RegistrationError(Exception):
    """A scanned code gave no robot. The message is for the person at the terminal."""


class Credentials(NamedTuple):
    """`keys` are further keys of the channel. `owner` is the user id of whoever scanned, who becomes the admin."""

    id: str
    secret: str
    keys: tuple[tuple[str, str], ...] = ()
    owner: str = ""


def base_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    """A click callback."""
    if url is not None and not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise click.BadParameter(phrase("init.not_http"))
    return url and url.rstrip("/")


def _credential(value: str) -> str:
    """Also keeps out what `.env` or the config would read as syntax."""
    if not re.fullmatch(r"[\w+/=.~:@#%&*!-]+", value := value.strip(), re.ASCII):
        raise click.BadParameter(phrase("init.not_a_credential"))
    return value


class AccountSetup(ABC):
    """An entry point in the group `dingbridge.setup`, named for the channel's type. Its module should import little.

    `options` are named for the channel's keys. They are `--qr`, the id, the secret, and any others, which are
    copied into the config when they are given. `labels` are what the platform's console calls the id and the secret.
    """

    platform: ClassVar[str]
    id_key: ClassVar[str]
    secret_key: ClassVar[str]
    secret_variable: ClassVar[str]
    labels: ClassVar[tuple[str, str]]
    options: ClassVar[Sequence[click.Option]]

    def __init__(self, ask: Callable[..., str], qr: bool, **values: str | None) -> None:
        """Checks the values of `options`. If they leave something open, it asks and sets `is_interactive`."""
        robot, secret = values.pop(self.id_key), values.pop(self.secret_key)
        id_label, secret_label = self.labels
        if qr and robot:
            raise click.UsageError(phrase("init.qr_or_id", option=self._id_option))
        self.is_interactive = not (qr or robot)
        if self.is_interactive:
            robot = ask(phrase("init.ask_robot", label=id_label), default="", show_default=False)
        self._pasted = robot and Credentials(
            _credential(robot), _credential(secret or ask(secret_label, hide_input=True))
        )
        self.keys = {key: value for key, value in values.items() if value}

    @abstractmethod
    async def register(self, show: Callable[[str], None]) -> Credentials:
        """Hands `show` the address to scan, and waits for the new robot. May raise `RegistrationError`."""

    def obtain(self, show: Callable[[str], None]) -> Credentials:
        import asyncio

        try:
            return self._pasted or asyncio.run(self.register(show))
        except RegistrationError as error:
            raise click.ClickException(
                phrase("init.no_robot", error=error, platform=self.platform, option=self._id_option)
            ) from None

    def channel_keys(self, credentials: Credentials) -> dict[str, str]:
        secret = f"${{{self.secret_variable}}}"
        return {self.id_key: credentials.id, self.secret_key: secret, **self.keys, **dict(credentials.keys)}

    @property
    def _id_option(self) -> str:
        return "--" + self.id_key.replace("_", "-")
