"""What `init`, `doctor` and the status say to an operator."""

from pathlib import Path

from bridge.model import Language
from bridge.texts.phrases import Phrases

_catalogue = Phrases(Path(__file__).parent)
say = _catalogue.say
phrase = _catalogue.phrase


def word(language: Language, code: str) -> str:
    """A state or an outcome. Adapters may have words of their own, which pass as they are."""
    return str(_catalogue.tables(language)["word"].get(code, code))
