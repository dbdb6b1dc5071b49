"""What all panels share."""

from dataclasses import dataclass

from aiohttp import web

from adapters.console import rendering
from adapters.console.context import RequestContext
from adapters.console.live import WITHOUT_UPDATES, Load
from adapters.console.responses import page
from bridge.model import Json


@dataclass(frozen=True, slots=True)
class Panel:
    """`section` is its entry in the navigation. `load` gives the values for its template."""

    section: str
    template: str
    load: Load
    is_live: bool = False

    async def blocks(self, context: RequestContext) -> Json:
        template, values = f"panels/{self.template}.html", await self.load(context)
        return {"blocks": await context.renderer.run(rendering.panel_blocks, context.host.language, template, values)}

    async def page(self, context: RequestContext) -> web.Response:
        values = {"section": self.section, "events": f"/{self.section}/events" if self.is_live else WITHOUT_UPDATES}
        return await page(context, "panel.html", await self.blocks(context) | values)
