"""Structured logs on stderr: JSON lines, or coloured text on a terminal."""

import asyncio
import json
import logging
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

log = structlog.get_logger()


class _Stderr:
    def write(self, line: str) -> None:
        with suppress(OSError):  # A log that cannot be written, as on a full disk, must not stop a message.
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = exception = write


class LevelFilter:
    """Comes after the observers, so that metrics do not depend on the level."""

    def __init__(self, level: str) -> None:
        self.level = level

    def __call__(self, _logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        if _RANKS[event["level"]] < _RANKS[self.level]:
            raise structlog.DropEvent
        return event


_RANKS = {name.lower(): rank for name, rank in logging.getLevelNamesMapping().items()}


def _exception_without_message(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """An exception's message can quote a signed URL or what a user wrote; its type and stack cannot."""
    info = event.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, BaseException):
        frames = traceback.walk_tb(error.__traceback__)
        event["exception"] = type(error).__name__
        event["stack"] = [f"{Path(f.f_code.co_filename).name}:{line} {f.f_code.co_name}" for f, line in frames][-12:]
    return event


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The template alone, since its arguments may be URLs.
        template = str(record.msg).partition("\n")[0][:200]
        log.warning("library.warning", library=record.name, template=template, exc_info=record.exc_info)


def _log_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: object = None,
) -> None:
    """Without its message, which may quote a request."""
    log.warning("library.warning", library=f"{Path(filename).name}:{lineno}", template=category.__name__)


def log_loop_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    log.error("loop.error", detail=context["message"].partition("(")[0][:120], exc_info=context.get("exception"))


def configure_logging(level: LevelFilter, *observers: Processor) -> None:
    renderer: Processor = structlog.processors.JSONRenderer(json.dumps, ensure_ascii=False)
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(
            repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            *observers,
            level,
            _exception_without_message,
            structlog.processors.TimeStamper("iso"),
            renderer,
        ],
        logger_factory=_Stderr,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)
    warnings.showwarning = _log_warning
