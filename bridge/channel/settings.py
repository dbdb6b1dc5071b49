"""The top-level settings that the core reads, as a snapshot that a reload replaces whole."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bridge.masking import Secrets
from bridge.model import Language, Problem, conversation_key, turn_reference
from bridge.settings import Limits
from bridge.texts import explain, say


@dataclass(frozen=True, slots=True)
class CoreSettings:
    files_dir: Path
    language: Language
    limits: Limits
    public_url: str | None = None
    link_lifetime: float = 86400
    secrets: Secrets = field(default_factory=Secrets)
    timezone: str | None = None

    def media_folder(self, conversation_id: int) -> Path:
        return self.files_dir / "media" / conversation_key(conversation_id)

    def say(self, key: str, /, **values: object) -> str:
        return say(self.language, key, **values)

    def cite(self, text: str, turn_id: int) -> str:
        """With the reference that finds the turn's trace and log lines."""
        return self.say("reference", text=text, reference=turn_reference(turn_id))

    def explain(self, problem: Problem) -> str:
        return explain(self.language, problem)


CurrentSettings = Callable[[], CoreSettings]
