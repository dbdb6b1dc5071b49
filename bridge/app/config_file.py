"""Reading the config file. Light enough for the commands that need only a top-level key or two from it."""

from __future__ import annotations

import os
import re
import tomllib
import unicodedata
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge.texts.operating import phrase

if TYPE_CHECKING:  # The command line starts faster without it.
    from bridge.model import Language

DEFAULT_STATE_DIR = "state"
DEFAULT_LANGUAGE: Language = "zh"
VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
# An @ or a / in a password would make the rest of it count as the host, which error messages quote.
DATABASE_ADDRESS = re.compile(r"postgres(?:ql)?://(?:[^@/?#\[\]\s]*@)?[^@/?\s]*(?:/[^@?\s]*)?(?:\?[^@\s]*)?")
DATABASE_ADVICE = (
    'must look like "postgresql://user:password@host/name". In a password, write @ as %40, / as %2F, ? as %3F '
    "and # as %23"
)


class ConfigError(Exception):
    """One line that names the key and the fix, and never a value."""


def locale_language() -> Language:
    locale = os.environ.get("LC_ALL") or os.environ.get("LC_MESSAGES") or os.environ.get("LANG", "")
    return "zh" if locale.startswith("zh") else "en"


def _syntax_hint(text: str, message: str) -> str:
    """Pasting and Chinese input methods leave characters that look right and are not."""
    place = re.search(r"line (\d+), column (\d+)", message)
    culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if culprit == "`":
        return phrase("config.fences")
    if not culprit.isascii():
        return phrase("config.stray", character=unicodedata.name(culprit, "stray character").lower())
    return phrase("config.quotes")


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.folder = self.path.parent
        self.dotenv = self.folder / ".env"

    def table(self) -> dict[str, Any]:
        text = self._read(self.path)
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(
                phrase("config.not_toml", path=self.path, error=error, hint=_syntax_hint(text, str(error)))
            ) from None

    def state_dir(self) -> Path:
        """Works while the rest of the file is broken, its syntax included."""
        try:
            value = self._top_value("state_dir", DEFAULT_STATE_DIR)
        except tomllib.TOMLDecodeError:
            raise ConfigError(phrase("config.state_dir_syntax", path=self.path)) from None
        if not isinstance(value, str):
            raise ConfigError(phrase("config.state_dir_type", path=self.path))
        return self._beside(value)

    def files_dir(self) -> Path:
        """Where the media and the workspaces are."""
        shared = self._optional_text("shared_dir")
        return self._beside(shared) if shared else self.state_dir()

    def database(self) -> str | None:
        """PostgreSQL's address, or None for SQLite."""
        address = self._optional_text("database")
        if address is not None and not DATABASE_ADDRESS.fullmatch(address):
            raise ConfigError(f"{self.path}: database: {DATABASE_ADVICE}")
        return address

    def _optional_text(self, key: str) -> str | None:
        with suppress(tomllib.TOMLDecodeError):
            if isinstance(value := self._top_value(key, None), str | None):
                return value and value.strip()
        raise ConfigError(f"{self.path}: {key}: must be text in quotes")

    def _beside(self, path: str) -> Path:
        return (self.folder / os.path.expanduser(path)).resolve()  # noqa: PTH111  Path's own can raise.

    def language(self) -> Language:
        """Works while the rest of the file is broken. If the key itself cannot be read, the locale decides."""
        with suppress(ConfigError, tomllib.TOMLDecodeError):
            match str(self._top_value("language", DEFAULT_LANGUAGE)).lower():
                case "zh":
                    return "zh"
                case "en":
                    return "en"
        return locale_language()

    def _top_value(self, key: str, default: str | None) -> Any:
        try:
            table = self.table()
        except ConfigError:
            line = re.search(rf"^\s*{key}\s*=.*", self._read(self.path), re.MULTILINE)
            table = tomllib.loads(line[0] if line else "")
        return self.expand(table.get(key, default), key)

    def expand(self, value: Any, key: str) -> Any:
        """Replaces each `${NAME}`, from the environment or else from `.env`. `$${NAME}` stays as `${NAME}`."""
        if isinstance(value, dict):
            return {name: self.expand(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, key) for item in value]
        if isinstance(value, str):
            return VARIABLE.sub(lambda found: found[0][1:] if found[1] else self._variable(found[2], key), value)
        return value

    def _variable(self, name: str, key: str) -> str:
        value = os.environ.get(name) or self.dotenv_variables.get(name, os.environ.get(name))
        if value is None:
            raise ConfigError(phrase("config.unset", path=self.path, key=key, name=name, dotenv=self.dotenv))
        return value

    @cached_property
    def dotenv_variables(self) -> dict[str, str | None]:
        from io import StringIO

        from dotenv import dotenv_values

        return (
            dotenv_values(stream=StringIO(self._read(self.dotenv)), interpolate=False) if self.dotenv.exists() else {}
        )

    @staticmethod
    def _read(path: Path) -> str:
        try:
            return path.read_text("utf-8-sig")
        except FileNotFoundError:
            raise ConfigError(phrase("config.missing", path=path)) from None
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(phrase("config.not_utf8", path=path)) from None
