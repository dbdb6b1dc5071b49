"""What the demo needs of a simulated chat platform."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from bridge.model import Json


class SimulatedChat(Protocol):
    """One person's chat with the robot.

    An entry point in the group `dingbridge.demo`, named for the channel's type, gives a function that returns an
    async context manager of it. `channel_keys` are the settings that connect a channel to it and admit that person.
    """

    platform: str
    channel_keys: Json

    async def connected(self) -> None:
        """Waits for the bridge to connect, or raises `TimeoutError`."""

    async def send_file(self, path: Path) -> None:
        """Returns once the bridge has recorded it."""

    async def send(self, text: str, pictures: Sequence[Path] = ()) -> None: ...

    async def next_message(self) -> tuple[str, bool]:
        """What the person sees of the robot's next message, and whether it is a notice."""
