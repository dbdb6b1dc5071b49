"""Pages, JSON and errors, with headers that stop a browser from running anything that users or agents wrote."""

import json
from functools import partial

from aiohttp import web

from adapters.console import rendering
from adapters.console.context import RequestContext
from adapters.console.refusal import Refusal
from bridge.model import Json

POLICY = "Content-Security-Policy"
_BASE_POLICY = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'"
HEADERS = {
    POLICY: f"{_BASE_POLICY}; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "X-Robots-Tag": "noindex",
}
to_json = partial(json.dumps, ensure_ascii=False)


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.json_response(body, status=status, dumps=to_json)


async def long_json_response(context: RequestContext, body: Json) -> web.Response:
    return await context.renderer.run(json_response, body)


def redirect(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


async def page(context: RequestContext, template: str, values: Json) -> web.Response:
    values = values | {"root": context.root, "is_guest": context.is_guest}
    html = await context.renderer.run(rendering.page, context.host.language, template, values)
    return web.Response(body=html, content_type="text/html", charset="utf-8")


async def message_page(context: RequestContext, message: str, *, offers_login: bool = False) -> web.Response:
    response = await page(context, "message_page.html", {"message": message, "offers_login": offers_login})
    response.headers[POLICY] = f"{_BASE_POLICY}; style-src '{rendering.embedded_style_hash()}'"
    return response


async def refused(context: RequestContext, refusal: Refusal, *, as_page: bool) -> web.Response:
    message = refusal.message(context.host.language)
    if not as_page:
        detail = {"detail": refusal.detail} if refusal.detail else {}
        return json_response({"error": refusal.code, "message": message} | detail, refusal.status)
    response = await message_page(context, message)
    response.set_status(refusal.status)
    return response
