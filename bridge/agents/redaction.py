"""Makes an agent's diagnostics fit for the log, although agents echo keys, prompts and answers in them.

Credentials and all of a URL but its host are always masked. Until the process has seen a conversation the rest
stays, which is how an operator learns why it will not start. From then on, also masked are quoted text, paths, all
that is not ASCII, and each word that occurs in a recent prompt or answer.
"""

import re
from collections import deque
from collections.abc import Mapping

MASK = "…"
_READ_CHARS = 2000
_SHOWN_CHARS = 300
_REMEMBERED_CHARS = 128 * 1024
_SHORTEST_SECRET = 6

_SECRET_NAME = r"(?i:key|token|secret|passw|credential|auth|signature|cookie)"
_INVISIBLE = r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x1f\x7f]"
_URL = r"""(\w{1,10}://)(?:[^\s/]*@)?([^\s/?#"']*)[^\s"']*"""
_LABELLED = rf"""({_SECRET_NAME}\w{{0,12}}["']?\s?[=:]\s*|(?i:bearer) )(?:(?i:bearer|basic) )?("[^"]*"|'[^']*'|\S+)"""
_OPAQUE = r"\bsk-\S+|\b(?=[\w+=-]{0,64}\d)[\w+=-]{20,}"
_CONTENT = r""""(?:\\.|[^"\\])*"?|(?<!\w)'(?:\\.|[^'\\])*'?|`[^`]*`?|(?<![\w:/])[.~]*/\S+"""
_FOREIGN = r"(?:[^ -~]|\\u[0-9a-fA-F]{4}|(?:\\x|%)[0-9a-fA-F]{2}|\\[nrt])+"
_WORD = r"\b(?![45]\d\d\b)[A-Za-z0-9_]+"
_MASKS = f"{MASK}(?:[^A-Za-z0-9]*{MASK})+"


class _Recent:
    """The latest texts, up to a size, though always the whole of the last one."""

    def __init__(self) -> None:
        self.texts: deque[str] = deque()
        self._size = 0

    def add(self, text: str) -> None:
        self.texts.append(text)
        self._size += len(text)
        while self._size - len(self.texts[0]) > _REMEMBERED_CHARS:
            self._size -= len(self.texts.popleft())


class Redactor:
    def __init__(self, environment: Mapping[str, str]) -> None:
        named = (value for name, value in environment.items() if re.search(_SECRET_NAME, name))
        self._secrets = sorted((value for value in named if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._prompts = _Recent()
        self._answers = _Recent()
        self.in_conversation = False

    def note_prompt(self, text: str) -> None:
        self.in_conversation = True
        self._prompts.add(text + "\n")

    def note_answer(self, text: str) -> None:
        self._answers.add(text[-_REMEMBERED_CHARS:])

    def clean(self, text: str) -> str:
        if len(text) > _READ_CHARS:
            # The last word may be the first half of a secret.
            text = text[:_READ_CHARS].rpartition(" ")[0] + MASK
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        text = re.sub(_INVISIBLE, " ", text)
        text = re.sub(_URL, r"\1\2", text)
        text = re.sub(_LABELLED, rf"\1{MASK}", text)
        text = re.sub(_OPAQUE, MASK, text, flags=re.ASCII)
        if self.in_conversation:
            text = re.sub(_FOREIGN, MASK, re.sub(_CONTENT, MASK, text))[:_SHOWN_CHARS]
            said = "".join([*self._prompts.texts, *self._answers.texts])
            text = re.sub(_WORD, lambda word: MASK if word[0] in said else word[0], text)
        return re.sub(_MASKS, MASK, text).strip()[:_SHOWN_CHARS]
