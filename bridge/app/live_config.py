"""The top-level settings that are in force, which a reload replaces."""

import os

from bridge.app.config import Config, General
from bridge.app.known_secrets import secret_values
from bridge.channel.settings import CoreSettings
from bridge.masking import Secrets

_KEPT_UNTIL_A_RESTART = ("state_dir", "database", "node", "node_timeout", "shared_dir")
NEED_A_RESTART = (*_KEPT_UNTIL_A_RESTART, "http.listen")


class LiveConfig:
    def __init__(self, config: Config) -> None:
        self.general = config.general
        self.last_valid = config
        self.secret_variables = config.secret_variables(os.environ)
        self._secrets = Secrets(secret_values(config))
        self._take_snapshot()

    def snapshot(self) -> CoreSettings:
        return self._snapshot

    def note_valid(self, config: Config) -> None:
        """A secret that has been replaced is still a secret, and still in our environment."""
        self.last_valid = config
        self.secret_variables |= config.secret_variables(os.environ)
        self._secrets = Secrets([*self._secrets.values, *secret_values(config)])
        self._take_snapshot()

    def replace_general(self, new: General) -> None:
        """Keeps the old values of the keys in `NEED_A_RESTART`."""
        http = new.http.model_copy(update={"listen": self.general.http.listen})
        kept = {key: getattr(self.general, key) for key in _KEPT_UNTIL_A_RESTART}
        self.general = new.model_copy(update={**kept, "http": http})
        self._take_snapshot()

    def _take_snapshot(self) -> None:
        general, http = self.general, self.general.http
        self._snapshot = CoreSettings(
            general.files_dir,
            general.language,
            general.limits,
            http.public_url,
            http.link_lifetime,
            self._secrets,
            general.timezone,
        )
