"""What the adapter itself says to people."""

from pathlib import Path

from bridge.texts.phrases import Phrases

_catalogue = Phrases(Path(__file__).parent)
say = _catalogue.say
phrase = _catalogue.phrase
