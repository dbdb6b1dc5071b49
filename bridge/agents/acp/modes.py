"""Reads which approval modes an agent offers, in either of the two ways that ACP has, and chooses among them."""

from dataclasses import dataclass

from bridge.agents.config_options import config_choices, config_options
from bridge.agents.json_values import object_at, objects_at, text_at
from bridge.agents.presets import recognise
from bridge.model import Json
from bridge.settings import AcpSettings

ASKING_MODE = "default"


@dataclass(frozen=True, slots=True)
class ModeSwitch:
    """The request that puts a session in a mode."""

    mode: str
    config_id: str = ""

    def request(self, session_id: str) -> tuple[str, Json]:
        if self.config_id:
            params = {"sessionId": session_id, "configId": self.config_id, "value": self.mode}
            return "session/set_config_option", params
        return "session/set_mode", {"sessionId": session_id, "modeId": self.mode}

    def mode_in(self, update: Json) -> str:
        """The mode that a `session/update` reports, if it reports one."""
        if update.get("sessionUpdate") == "current_mode_update":
            return text_at(update, "currentModeId") or text_at(update, "modeId")
        options = [option for option in config_options(update, "mode") if self.config_id in ("", option.get("id"))]
        return text_at(options[0], "currentValue") if options else ""

    def contradicted_by(self, result: Json) -> bool:
        return any(
            option.get("currentValue", self.mode) != self.mode
            for option in objects_at(result, "configOptions")
            if option.get("id") == self.config_id
        )


def offered_modes(opened: Json) -> dict[str, ModeSwitch]:
    """`opened` is the result of creating, resuming or loading a session."""
    switches = [
        ModeSwitch(text_at(choice, "value"), text_at(option, "id"))
        for option in config_options(opened, "mode")
        for choice in config_choices(option)
    ]
    switches += [ModeSwitch(text_at(mode, "id")) for mode in objects_at(object_at(opened, "modes"), "availableModes")]
    return {switch.mode: switch for switch in switches if switch.mode}


def current_mode(opened: Json) -> str:
    return text_at(opened.get("modes"), "currentModeId") or ModeSwitch("").mode_in(opened)


def wanted_mode(settings: AcpSettings) -> str:
    """The default stands for the mode that asks, whatever a known agent calls it."""
    is_chosen = settings.approval_mode != ASKING_MODE
    return settings.approval_mode if is_chosen else recognise(settings.command)[0].approval_mode


def may_run_in_its_own_mode(settings: AcpSettings, *, has_modes: bool) -> bool:
    """For an agent that has neither the wanted mode nor one named "default".

    One with no modes has a single way of working, which `doctor` tries. One with modes may well start in a mode that
    never asks, so it needs a private sandbox. A mode that the operator chose is never just left out.
    """
    is_confined = settings.sandbox and settings.workspace == "private"
    return settings.approval_mode == ASKING_MODE and (is_confined or not has_modes)
