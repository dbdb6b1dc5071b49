"""The channel's checks for `doctor`. None opens a connection or reaches a person."""

from yarl import URL

from adapters.feishu.api import Api
from adapters.feishu.errors import next_action
from adapters.feishu.inbound import ROBOT_INFO, read_call
from adapters.feishu.replies import send_call
from adapters.feishu.settings import FeishuSettings
from adapters.feishu.texts import phrase
from bridge.channel.reports import Check
from bridge.kit.calls import Call, LinkCounts
from bridge.kit.faults import ApiError, text_at
from bridge.kit.hosts import UntrustedHost
from bridge.kit.nodes import Nodes
from bridge.kit.permissions import permission_finding
from bridge.texts import operating

NOTHING = "dingbridge-doctor"
# Calls about things that do not exist. Feishu checks the permission before it looks for them.
_PROBES = {
    "im:message:send_as_bot": send_call("chat_id", NOTHING, {"msg_type": "text", "content": '{"text":"-"}'}),
    "im:message:readonly": read_call(NOTHING),
    "im:resource": Call("POST", "im/v1/images", {}),
}


async def diagnose(settings: FeishuSettings) -> list[Check]:
    api = Api("doctor", settings, Nodes(), LinkCounts(), None)
    proxy = Check(operating.phrase("check.proxy"), *api.network.proxies.finding(URL(api.address)))
    try:
        await api.token.get()
        permissions = [await _permission(api, scope, probe) for scope, probe in _PROBES.items()]
        credentials = Check(
            operating.phrase("check.credentials"),
            "ok",
            operating.phrase("platform.token_issued", platform=phrase("setup.platform")),
        )
        return [proxy, credentials, await _robot(api), await _connection(api), *permissions]
    except ApiError as error:
        rest = Check(phrase("check.rest"), "skipped", operating.phrase("platform.needs_token"))
        return [proxy, _failed(operating.phrase("check.credentials"), error), rest]
    finally:
        await api.close()


def _failed(name: str, error: ApiError) -> Check:
    return Check(name, "fail", str(error), next_action(error))


async def _robot(api: Api) -> Check:
    try:
        return Check(
            phrase("check.bot"),
            "ok",
            phrase("doctor.bot_id", id=text_at(await api.call(ROBOT_INFO, attempts=1), "bot", "open_id")),
        )
    except ApiError as error:
        return _failed(phrase("check.bot"), error)


async def _connection(api: Api) -> Check:
    try:
        url = URL(await api.socket_address()).origin()
        await api.network.reach(url.with_scheme(url.scheme.replace("ws", "http")), api.settings.request_timeout)
    except UntrustedHost as error:
        return Check(phrase("check.connection"), "skipped", operating.phrase("platform.not_tried", error=error))
    except ApiError as error:
        return _failed(phrase("check.connection"), error)
    return Check(phrase("check.connection"), "ok", phrase("doctor.reachable", host=url.host))


async def _permission(api: Api, scope: str, probe: Call) -> Check:
    finding = await permission_finding(api.call(probe, attempts=1), next_action)
    return Check(operating.phrase("check.permission", scope=scope), *finding)
