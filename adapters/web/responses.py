"""Pages, JSON and errors, with the headers that keep what they hold from running."""

import json
from functools import partial

from aiohttp import web

from adapters.web import rendering
from adapters.web.refusal import Refusal
from adapters.web.texts import texts
from adapters.web.visit import Visit
from adapters.web.worker import off_loop
from bridge.model import Json

POLICY = "Content-Security-Policy"
_CLOSED = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'"
HEADERS = {
    POLICY: f"{_CLOSED}; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'",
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


async def long_json_response(body: Json) -> web.Response:
    return await off_loop(json_response, body)


def redirect(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


async def page(visit: Visit, template: str, values: Json) -> web.Response:
    values = values | {"root": visit.root, "is_guest": visit.is_guest}
    html = await off_loop(rendering.page, visit.host.language, template, values)
    return web.Response(body=html, content_type="text/html", charset="utf-8")


async def gate(visit: Visit, message: str, *, offers_login: bool = False) -> web.Response:
    response = await page(visit, "gate.html", {"message": message, "offers_login": offers_login})
    response.headers[POLICY] = f"{_CLOSED}; style-src '{rendering.gate_style_hash()}'"
    return response


async def refused(visit: Visit, refusal: Refusal, *, as_page: bool) -> web.Response:
    message = texts(visit.host.language)["error"][refusal.code]
    if not as_page:
        detail = {"detail": refusal.detail} if refusal.detail else {}
        return json_response({"error": refusal.code, "message": message} | detail, refusal.status)
    response = await gate(visit, message)
    response.set_status(refusal.status)
    return response
