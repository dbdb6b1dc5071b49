"""The config and the `.env` that `init` writes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from adapters.dingtalk.setup.presets import Preset

SECRET_VARIABLE = "DINGTALK_CLIENT_SECRET"
STATE_DIR = "state"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Plan:
    """All but the credentials, which come last: DingTalk shows those of a new app only once."""

    config: Path
    workspace: Path
    preset: Preset
    language: str
    people: dict[str, tuple[str, ...]]
    urls: dict[str, str]

    @property
    def env_file(self) -> Path:
        return self.config.with_name(".env")

    @property
    def exposes_secrets(self) -> bool:
        return any(path.is_relative_to(self.workspace) for path in (self.env_file, self.config.with_name(STATE_DIR)))

    def write(self, client_id: str, secret: str) -> None:
        _create(self.env_file, f"{SECRET_VARIABLE}='{secret}'\n", 0o600)
        _create(self.config, self._config_text(client_id), 0o644)

    def _config_text(self, client_id: str) -> str:
        folder, preset = self.config.parent, self.preset
        cwd = self.workspace.relative_to(folder) if self.workspace.is_relative_to(folder) else self.workspace
        lines = [
            "# Check it with `dingbridge doctor`. Relative paths start at this file.",
            f"state_dir = {_toml(STATE_DIR)}",
            f"language = {_toml(self.language)}",
            "",
            "[agents.main]",
            'type = "acp"',
            f"command = {_toml(preset.command)}",
            f"cwd = {_toml(str(cwd))}",
            f"approval_mode = {_toml(preset.approval_mode)}",
            *(f"env.{name} = {_toml(value)}" for name, value in preset.env),
            "",
            "[channels.dingtalk]",
            'type = "dingtalk"',
            'agent = "main"',
            f"client_id = {_toml(client_id)}",
            f'client_secret = "${{{SECRET_VARIABLE}}}"',
            *(f"{key} = {_toml(url)}" for key, url in self.urls.items()),
            "# Anyone else gets a pairing code, for `dingbridge pairing approve`.",
            *(f"{key} = {_toml(ids)}" for key, ids in self.people.items()),
        ]
        return "\n".join(lines) + "\n"


def _create(path: Path, text: str, mode: int) -> None:
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(text)
