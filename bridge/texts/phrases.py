"""Texts for an operator, made by code that does not know which language they will be shown in."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from bridge.texts import Catalogue

if TYPE_CHECKING:  # The command line starts faster without it.
    from bridge.model import Language


class Phrase(str):
    """The English text, which logs and JSON get. It keeps its key and values, so that `translate` can say it again."""

    catalogue: Catalogue
    key: str
    values: dict[str, object]

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Phrases(Catalogue):
    def phrase(self, key: str, /, **values: object) -> Phrase:
        phrase = Phrase(self.say("en", key, **values))
        phrase.catalogue, phrase.key, phrase.values = self, key, values
        return phrase


def translate(language: Language, text: object) -> str:
    """Says a phrase, or an error that was raised with one. Any other text, such as a platform's, stays as it is."""
    if isinstance(text, Exception) and text.args and isinstance(text.args[0], Phrase):
        text = text.args[0]
    if not isinstance(text, Phrase):
        return str(text)
    values = {name: translate(language, value) for name, value in text.values.items()}
    return text.catalogue.say(language, text.key, **values)
