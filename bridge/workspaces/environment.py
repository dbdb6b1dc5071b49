"""The environment variables that a sandboxed agent gets."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from bridge.agents.presets import MOVED_BY, Preset
from bridge.workspaces.options import Options

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_NAMED_FILES = (*_CERTIFICATES, "GIT_SSL_CAINFO", "PIP_CERT", "OPENCODE_CONFIG")
_INHERITED = re.compile(
    r"""PATH | LANG | LANGUAGE | LC_\w+ | TZ | TERM | USER | LOGNAME | SHELL | NO_COLOR | (?i:(?:https?|all|no)_proxy)
      | LD_LIBRARY_PATH | NODE_OPTIONS | JAVA_HOME | GOROOT | GOPROXY | PYENV_ROOT | PYENV_VERSION
      | PIP_INDEX_URL | UV_DEFAULT_INDEX | (?i:npm_config_registry) | GOOGLE_API_KEY
      | (?:OPENAI|AZURE_OPENAI|ANTHROPIC|DASHSCOPE|DEEPSEEK|GEMINI|GROQ|MINIMAX|MISTRAL|MODELSCOPE|MOONSHOT|OLLAMA
          |OPENROUTER|XAI|ZHIPU)_\w+""",
    re.VERBOSE,
)
# These name folders of the operator's, which the private home and /tmp replace.
_REPLACED = re.compile(rf"XDG_\w+|TMPDIR|QWEN_RUNTIME_DIR|GEMINI_CLI_HOME|{'|'.join(MOVED_BY.values())}")
_CREDENTIAL_NAME = re.compile(r"\b[A-Z][A-Z0-9_]*_(?:KEY|TOKEN|URL)\b")


def sandbox_environment(options: Options, agent: Preset, home: Path, settings: str) -> dict[str, str]:
    """An allow-list, since the bridge's own may hold the operator's tokens. `settings` may name more variables."""
    named = {*_NAMED_FILES, *_CREDENTIAL_NAME.findall(" ".join((settings, *options.env.values())))}
    inherited = {
        name: value
        for name, value in options.environment.items()
        if name in named or name.startswith(agent.variables) or _INHERITED.fullmatch(name)
    }
    kept = {name: value for name, value in {**inherited, **options.env}.items() if not _REPLACED.fullmatch(name)}
    return kept | {"HOME": str(home)}


def named_files(environment: Mapping[str, str]) -> Iterator[Path]:
    """The certificates and settings that the variables point to."""
    return (Path(environment[name]) for name in _NAMED_FILES if environment.get(name, "").startswith("/"))
