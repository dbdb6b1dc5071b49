"""A reload of every node, each from its own config file."""

from dataclasses import asdict

from bridge.app.config_file import ConfigError
from bridge.app.reloading import Reloader, ReloadReport
from bridge.channel.core import Core
from bridge.model import Json

_LONGEST_RELOAD = 60


class NodesReloader:
    def __init__(self, reloader: Reloader, core: Core) -> None:
        self._reloader = reloader
        self._core = core
        core.nodes.answer("reload", self._reload_for_another_node)

    async def reload(self, only: str | None) -> ReloadReport:
        """Raises `ConfigError`, and asks no other node, if this one's file is not valid."""
        report = await self._reload_here(only)
        answers = await self._core.nodes.ask_all("reload", {"only": only}, _LONGEST_RELOAD)
        for answer in sorted(answers, key=lambda each: each["node"]):
            for kind, lines in answer["report"].items():
                getattr(report, kind).extend(f"node {answer['node']}: {line}" for line in lines)
        if (silent := len(self._core.nodes.others) - len(answers)) > 0:
            report.failures.append(f"{silent} of the other nodes did not answer; reload again")
        return report

    async def _reload_here(self, only: str | None) -> ReloadReport:
        report = await self._reloader.reload(only)
        await self._core.after_configuring()
        return report

    async def _reload_for_another_node(self, question: Json) -> Json:
        try:
            report = await self._reload_here(question["only"])
        except ConfigError as error:
            report = ReloadReport(failures=[f"{error}; it keeps its old settings"])
        return {"node": self._core.nodes.name, "report": asdict(report)}
