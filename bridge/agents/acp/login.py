"""Finds a way to log the agent in that needs no person: an API key that is already in its environment."""

from collections.abc import Mapping

from bridge.agents.json_values import objects_at, text_at
from bridge.model import Json

# Codex's method does not name the variables that it reads.
_KEY_VARIABLES = {"api-key": ("CODEX_API_KEY", "OPENAI_API_KEY")}


def key_login_method(hello: Json, environment: Mapping[str, str]) -> str | None:
    """`hello` is the result of `initialize`. Any other method might open a browser or wait at a terminal."""
    for method in objects_at(hello, "authMethods"):
        method_id, kind = text_at(method, "id"), text_at(method, "type")
        if kind == "env_var":
            needed = [text_at(each, "name") for each in objects_at(method, "vars") if not each.get("optional")]
            if needed and all(map(environment.get, needed)):
                return method_id
        elif kind != "terminal" and method_id.endswith("api-key"):
            variables = _KEY_VARIABLES.get(method_id, [method_id.upper().replace("-", "_")])
            if any(map(environment.get, variables)):
                return method_id
    return None
