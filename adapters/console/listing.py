"""The list of conversations as JSON: the latest, those that a search finds, or those that need attention."""

from collections.abc import Collection

from adapters.console.context import RequestContext
from adapters.console.references import turn_named_by
from adapters.console.refusal import Refusal
from adapters.console.views import ConversationView, heading_view
from bridge.model import Json, turn_reference
from bridge.records import Listed, Said

LIST_PAGE = 30
FILTERS = ("failed", "undelivered", "asking")


async def list_view(context: RequestContext) -> Json:
    asking = await context.host.asking_turns()
    found = await _find(context, LIST_PAGE + 1, asking)
    following = "{}_{}".format(*found[LIST_PAGE - 1].position) if len(found) > LIST_PAGE else None
    return {"conversations": [_listed(context, listed, asking) for listed in found[:LIST_PAGE]], "next": following}


async def undelivered_elsewhere(context: RequestContext) -> list[Json]:
    return [_undelivered(said) for said in await context.host.history.undelivered_elsewhere(LIST_PAGE)]


async def by_reference(context: RequestContext) -> list[Listed]:
    """The conversation of the turn, if the search is for the reference of one."""
    turn_id = turn_named_by(context.search)
    return await context.host.history.holding([turn_id], 1) if turn_id else []


async def _find(context: RequestContext, limit: int, asking: Collection[int]) -> list[Listed]:
    history, after = context.host.history, context.position
    match context.filter, context.search:
        case "", search:
            return await by_reference(context) or await history.conversations(limit, search, after)
        case "asking", "":
            return await history.holding(asking, limit, after)
        case "failed", "":
            return await history.in_trouble("failed", limit, after)
        case "undelivered", "":
            return await history.in_trouble("undelivered", limit, after)
    raise Refusal(400, "bad_request", f"only: one of {', '.join(FILTERS)}, and not together with q")


def _listed(context: RequestContext, listed: Listed, asking: dict[int, int]) -> Json:
    is_asking = listed.found_turn in asking if listed.found_turn else listed.heading.id in asking.values()
    view = ConversationView.of(context, listed.heading)
    return heading_view(context, listed.heading) | {
        "state": listed.state,
        "is_undelivered": listed.is_undelivered or context.filter == "undelivered",
        "is_asking": is_asking,
        "previews": [view.preview_url(f"a{picture}") for picture in listed.pictures],
        "found_turn": listed.found_turn and turn_reference(listed.found_turn),
        "found_url": view.path + _place(context, listed),
        "found_at": listed.position.at,
        "match": listed.match and listed.match._asdict(),
    }


def _place(context: RequestContext, listed: Listed) -> str:
    """Where in its conversation the find is. A notice that could not be delivered may belong to no turn."""
    if listed.found_turn:
        return f"/turns/{turn_reference(listed.found_turn)}"
    return f"?since={listed.position.at}" if context.filter else ""


def _undelivered(said: Said) -> Json:
    reply, person = said.reply, said.reply.recipient
    to = reply.chat.title or ((person.name or person.id) if person else reply.chat.id)
    return {"to": to, "text": reply.file.name if reply.file else reply.text[:200], "at": said.at, "error": said.error}
