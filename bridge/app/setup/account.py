"""What `init` needs of a chat platform."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import click


class AccountSetup(Protocol):
    """Gets a robot's credentials. It is an entry point in the group `dingbridge.setup`, named for the channel's type.

    Every `--help` loads its module, so that should import little. `options` are added to `init`.
    """

    options: ClassVar[Sequence[click.Option]]
    is_interactive: bool

    def __init__(self, ask: Callable[..., str], **values: Any) -> None:
        """Checks the values of `options`. If they leave something open, it asks and sets `is_interactive`."""

    def obtain(self, show_qr: Callable[[str], None]) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the channel's keys, and the variables for `.env` to which they refer. It may create an account."""
