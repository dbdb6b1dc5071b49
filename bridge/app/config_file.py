"""Reading the config file. Light enough for the commands that need only `state_dir` from it."""

import os
import re
import tomllib
import unicodedata
from functools import cached_property
from pathlib import Path
from typing import Any

DEFAULT_STATE_DIR = "state"
VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")


class ConfigError(Exception):
    """One line that names the key and the fix, and never a value."""


def _syntax_hint(text: str, message: str) -> str:
    """Pasting and Chinese input methods leave characters that look right and are not."""
    place = re.search(r"line (\d+), column (\d+)", message)
    culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if culprit == "`":
        return "Remove the ``` lines"
    if not culprit.isascii():
        return (
            f"There is a {unicodedata.name(culprit, 'stray character').lower()} there; use plain ASCII outside quotes"
        )
    return "Text and ids need straight quotes, and each key appears once"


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
            raise ConfigError(f"{self.path}: not valid TOML: {error}. {_syntax_hint(text, str(error))}") from None

    def state_dir(self) -> Path:
        """Works while the rest of the file is broken, its syntax included."""
        try:
            table = self.table()
        except ConfigError:
            line = re.search(r"^\s*state_dir\s*=.*", self._read(self.path), re.MULTILINE)
            try:
                table = tomllib.loads(line[0] if line else "")
            except tomllib.TOMLDecodeError:
                raise ConfigError(f'{self.path}: state_dir: write it as state_dir = "folder"') from None
        value = self.expand(table.get("state_dir", DEFAULT_STATE_DIR), "state_dir")
        if not isinstance(value, str):
            raise ConfigError(f"{self.path}: state_dir: must be a path in quotes")
        return (self.folder / os.path.expanduser(value)).resolve()  # noqa: PTH111  Path's own can raise.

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
        value = os.environ.get(name) or self._dotenv_values.get(name, os.environ.get(name))
        if value is None:
            raise ConfigError(f"{self.path}: {key}: {name} is not set; export it, or add {name}=... to {self.dotenv}")
        return value

    @cached_property
    def _dotenv_values(self) -> dict[str, str | None]:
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
            raise ConfigError(f"{path}: no such file; run `dingbridge init`, or name one with --config") from None
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
