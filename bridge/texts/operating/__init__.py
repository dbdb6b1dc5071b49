"""What `init`, `doctor` and the status say to an operator."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from bridge.texts.phrases import Phrases

if TYPE_CHECKING:  # The command line starts faster without it.
    from bridge.model import Language

_catalogue = Phrases(Path(__file__).parent)
say = _catalogue.say
phrase = _catalogue.phrase


def word(language: Language, code: str) -> str:
    """A state or an outcome. Adapters may have words of their own, which pass as they are."""
    return str(_catalogue.tables(language)["word"].get(code, code))
