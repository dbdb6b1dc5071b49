"""Reads which models an agent offers for a session, in either of the two ways that ACP has."""

from dataclasses import dataclass

from bridge.agents.acp.modes import config_choices, config_options
from bridge.agents.updates import object_at, objects_at, text_at
from bridge.model import Json


@dataclass(frozen=True, slots=True)
class ModelMenu:
    """`ids` maps each model's id, and also its name, to its id."""

    ids: dict[str, str]
    current: str
    config_id: str = ""

    def request(self, session_id: str, model_id: str) -> tuple[str, Json]:
        if self.config_id:
            return "session/set_config_option", {"sessionId": session_id, "configId": self.config_id, "value": model_id}
        return "session/set_model", {"sessionId": session_id, "modelId": model_id}


def offered_models(opened: Json) -> ModelMenu | None:
    """A config option is preferred, because Qwen Code saves a `session/set_model` as everyone's default."""
    if options := config_options(opened, "model"):
        option = options[0]
        return ModelMenu(_ids(config_choices(option), "value"), text_at(option, "currentValue"), text_at(option, "id"))
    models = object_at(opened, "models")
    ids = _ids(objects_at(models, "availableModels"), "modelId")
    return ModelMenu(ids, text_at(models, "currentModelId")) if ids else None


def _ids(choices: list[Json], id_key: str) -> dict[str, str]:
    return {text_at(each, key): text_at(each, id_key) for key in ("name", id_key) for each in choices if each.get(key)}
