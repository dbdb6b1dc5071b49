"""Filling in the templates. These functions are called off the event loop, and import their libraries on first use."""

from __future__ import annotations

import base64
import hashlib
import time
import zlib
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from adapters.console.texts import duration, size, texts, word
from bridge.model import Json, Language

if TYPE_CHECKING:
    from jinja2 import Environment

FOLDER = Path(__file__).parent


@cache
def _embedded_style() -> Markup:
    """The login and error pages embed their style, since the static files need a login."""
    return Markup((FOLDER / "static/base.css").read_text("utf-8"))


def embedded_style_hash() -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(_embedded_style().encode()).digest()).decode()


def _moment(at: float) -> Markup:
    """The browser rewrites it in its own time zone."""
    exact = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
    return Markup('<time datetime="{}">{}</time>').format(exact, time.strftime("%Y-%m-%d %H:%M", time.localtime(at)))


@cache
def _environment(language: Language) -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    from adapters.console.markdown import to_html

    environment = Environment(
        loader=FileSystemLoader(FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        markdown=to_html, moment=_moment, duration=partial(duration, language), size=size, number="{:,}".format
    )
    environment.globals.update(
        language=language, t=texts(language), word=partial(word, language), style=_embedded_style
    )
    return environment


def page(language: Language, template: str, values: Json) -> bytes:
    return _environment(language).get_template(template).render(values).encode()


def list_blocks(language: Language, listing: Json) -> list[Json]:
    macros = vars(_environment(language).get_template("rows.html").module)
    rows = [_block(row["id"], macros["row"](row)) for row in listing["conversations"]]
    return [*rows, _block("end", macros["end"](listing))]


def panel_blocks(language: Language, template: str, values: Json) -> list[Json]:
    """The whole of a page that is one block."""
    return [_block("panel", Markup(_environment(language).get_template(template).render(values)))]


def transcript_blocks(language: Language, transcript: Json) -> list[Json]:
    """A turn is several blocks, so that streaming text does not replace a picture or a button under the pointer."""
    macros = vars(_environment(language).get_template("entries.html").module)
    blocks = [_block("start", macros["start"](transcript))]
    for entry in transcript["entries"]:
        pieces = ("asked", "work", "answer", "asks", "ending") if entry["type"] == "turn" else (entry["type"],)
        # The time by which pages are cut. An open page keeps a block that has one when it falls off the latest page.
        at = (entry["queued_at"] if entry["ended_at"] else None) if entry["type"] == "turn" else entry["at"]
        for piece in pieces:
            if html := macros[piece](entry, transcript).strip():
                blocks.append(_block(entry["id"] if piece == pieces[0] else f"{entry['id']}-{piece}", html, at))
    return [*blocks, _block("end", macros["end"](transcript))]


def _block(name: str, html: Markup, at: float | None = None) -> Json:
    return {"id": name, "html": html, "at": at, "version": f"{zlib.crc32(html.encode()):x}"}
