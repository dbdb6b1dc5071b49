"""What a tool is, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from bridge.model import PromptImage

SERVER_NAME = "dingbridge"


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The files of `images` are read just after the call returns."""

    text: str
    images: tuple[PromptImage, ...] = ()
    is_error: bool = False


def failure(text: str) -> ToolResult:
    return ToolResult(text, is_error=True)


@dataclass(frozen=True, slots=True)
class Tool:
    """`call` gets the conversation's id and an instance of `arguments`. It is cancelled if the agent gives up."""

    name: str
    description: str
    arguments: type[BaseModel]
    call: Callable[[int, Any], Awaitable[ToolResult]]
