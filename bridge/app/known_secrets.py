"""Which values are secrets: those in the config's secret keys, and in variables that are named like one."""

import os
import re
from collections.abc import Iterator, Mapping

from bridge.app.config import Config
from bridge.settings import AcpSettings

_SECRET_NAME = re.compile(r"(?i)(?:\A|_)(?:\w*SECRET|(?:API|ACCESS)?KEY|\w*TOKEN|\w*PASSW(?:OR)?D)\d*\Z|_SECRET_")
# These hold a file's name or a plain word, such as "ollama" or "dummy", which an answer may well use.
_NO_SECRET = re.compile(r"[/~].*|[A-Za-z]{,11}")


def secret_values(config: Config) -> Iterator[str]:
    yield from config.secret_values()
    agents_own = [agent.env for agent in config.agents.values() if isinstance(agent, AcpSettings)]
    sources: list[Mapping[str, str | None]] = [os.environ, config.file.dotenv_variables, *agents_own]
    for variables in sources:
        for name, value in variables.items():
            if value and _SECRET_NAME.search(name) and not _NO_SECRET.fullmatch(value):
                yield value
