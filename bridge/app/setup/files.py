"""The config and the `.env` that `init` writes."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bridge.agents.presets import Preset
from bridge.app.config_file import DEFAULT_STATE_DIR
from bridge.model import Language
from bridge.texts.operating import say


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def toml_lines(keys: Mapping[str, object]) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in keys.items()]


@dataclass(frozen=True, slots=True)
class NewConfig:
    """All but the credentials, which are obtained last, since a platform may show those of a new app only once."""

    config: Path
    workspace: Path
    preset: Preset
    language: Language
    people: dict[str, tuple[str, ...]]
    channel_type: str

    @property
    def env_file(self) -> Path:
        return self.config.with_name(".env")

    @property
    def exposes_secrets(self) -> bool:
        return any(
            path.is_relative_to(self.workspace) for path in (self.env_file, self.config.with_name(DEFAULT_STATE_DIR))
        )

    def write(self, channel_keys: dict[str, str], secrets: dict[str, str]) -> None:
        _create(self.env_file, "".join(f"{name}='{secret}'\n" for name, secret in secrets.items()), 0o600)
        _create(self.config, self._config_text(channel_keys), 0o644)

    def _config_text(self, channel_keys: dict[str, str]) -> str:
        folder, preset = self.config.parent, self.preset
        cwd = self.workspace.relative_to(folder) if self.workspace.is_relative_to(folder) else self.workspace
        lines = [
            say(self.language, "init.config_comment"),
            f"state_dir = {_toml(DEFAULT_STATE_DIR)}",
            f"language = {_toml(self.language)}",
            "",
            "[agents.main]",
            'type = "acp"',
            f"command = {_toml(preset.command)}",
            f"cwd = {_toml(str(cwd))}",
            f"approval_mode = {_toml(preset.approval_mode)}",
            *(f"env.{name} = {_toml(value)}" for name, value in preset.env),
            "",
            f"[channels.{self.channel_type}]",
            *toml_lines({"type": self.channel_type, "agent": "main", **channel_keys}),
            say(self.language, "init.people_comment"),
            *toml_lines(self.people),
        ]
        return "\n".join(lines) + "\n"


def _create(path: Path, text: str, mode: int) -> None:
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(text)
