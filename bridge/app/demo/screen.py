"""What the demo prints."""

import re
import textwrap

import click

from bridge.model import Json

_MARGIN = 8
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {"you": "cyan", "robot": "green", "bridge": "bright_black", "demo": "yellow"}
_CONTEXT = {"event", "level", "timestamp", "channel", "conversation", "turn", "message_id", "agent"}


def show(speaker: str, text: str) -> None:
    """Control characters are replaced, so that an agent's words cannot drive the terminal."""
    lines = [_CONTROL.sub("\N{REPLACEMENT CHARACTER}", line.rstrip()) for line in text.strip().split("\n")]
    body = textwrap.indent("\n".join(lines), " " * _MARGIN)
    click.echo(click.style(speaker.ljust(_MARGIN), fg=_COLOURS[speaker], bold=True) + body[_MARGIN:])


def show_event(event: Json) -> None:
    """Shows the steps of a message's way, and anything that went wrong."""
    match event:
        case {"event": "message.received", "attachments": count}:
            show("bridge", f"recorded the message, with {_counted(count, 'attachment')}")
        case {"event": "media.downloaded", "mime_type": mime_type, "bytes": size}:
            show("bridge", f"downloaded {mime_type}, {size:,} bytes")
        case {"event": "turn.started", "images": count}:
            show("bridge", f"sent the agent {_counted(count, 'picture')} and the text")
        case {"event": name, "level": "warning" | "error"}:
            show("bridge", " ".join([name, *(f"{key}={event[key]}" for key in event if key not in _CONTEXT)]))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
