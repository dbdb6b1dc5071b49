"""Reads which models an agent offers for a session, in either of the two ways that ACP has."""

from dataclasses import dataclass

from bridge.agents.config_options import config_choices, config_options
from bridge.agents.json_values import object_at, objects_at, text_at
from bridge.agents.protocol import Model
from bridge.model import Json


@dataclass(slots=True)
class ModelMenu:
    """`current` is empty if the agent has not said."""

    models: tuple[Model, ...] = ()
    current: str = ""
    config_id: str = ""

    def change_for(self, name: str | None, default: str) -> str:
        """The id to change to, if any. `name` is an id or a name; one that is not offered means `default`."""
        ids = {model.name: model.id for model in self.models} | {model.id: model.id for model in self.models}
        wanted = ids.get(name or "", default)
        return wanted if self.models and wanted != self.current else ""

    def request(self, session_id: str, model_id: str) -> tuple[str, Json]:
        if self.config_id:
            return "session/set_config_option", {"sessionId": session_id, "configId": self.config_id, "value": model_id}
        return "session/set_model", {"sessionId": session_id, "modelId": model_id}


def offered_models(opened: Json) -> ModelMenu:
    """A config option is preferred, because Qwen Code saves a `session/set_model` as everyone's default."""
    if options := config_options(opened, "model"):
        option = options[0]
        return ModelMenu(
            _models(config_choices(option), "value"), text_at(option, "currentValue"), text_at(option, "id")
        )
    models = object_at(opened, "models")
    return ModelMenu(_models(objects_at(models, "availableModels"), "modelId"), text_at(models, "currentModelId"))


def _models(choices: list[Json], id_key: str) -> tuple[Model, ...]:
    return tuple(Model(id_, text_at(each, "name") or id_) for each in choices if (id_ := text_at(each, id_key)))
