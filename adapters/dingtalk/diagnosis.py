"""The channel's checks for `doctor`. None opens a Stream connection or reaches a person."""

import asyncio

from yarl import URL

from adapters.dingtalk.api.client import Api
from adapters.dingtalk.api.errors import next_action
from adapters.dingtalk.downloads import resolve_call
from adapters.dingtalk.progress import wire
from adapters.dingtalk.settings import API_URL, OAPI_URL, DingTalkSettings
from adapters.dingtalk.texts import phrase
from bridge.channel.reports import Check
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError
from bridge.kit.hosts import UntrustedHost
from bridge.kit.nodes import Nodes
from bridge.kit.permissions import permission_finding
from bridge.texts import operating

STORAGE_HOSTS = ("wukong-file-im-zjk.oss-cn-zhangjiakou.aliyuncs.com", "wukong-file-im-sz.oss-cn-shenzhen.aliyuncs.com")
NOTHING = "dingbridge-doctor"


async def diagnose(settings: DingTalkSettings) -> list[Check]:
    api = Api("doctor", settings, Nodes())
    try:
        credentials, stream, webhooks, downloads = await asyncio.gather(
            _credentials(api), _stream(api), _reply_host(api), _download_hosts(api)
        )
        permissions = [
            await _permission(api, scope, probe)
            if credentials.outcome == "ok"
            else Check(
                operating.phrase("check.permission", scope=scope), "skipped", operating.phrase("platform.needs_token")
            )
            for scope, probe in _probes(settings).items()
        ]
        return [_proxy(api), credentials, *stream, *permissions, webhooks, *downloads]
    finally:
        await api.close()


def _failed(name: str, error: ApiError) -> Check:
    return Check(name, "fail", str(error), next_action(error))


def _proxy(api: Api) -> Check:
    return Check(operating.phrase("check.proxy"), *api.network.proxies.finding(URL(api.address)))


async def _credentials(api: Api) -> Check:
    try:
        await api.token.get()
    except ApiError as error:
        return _failed(operating.phrase("check.credentials"), error)
    return Check(
        operating.phrase("check.credentials"),
        "ok",
        operating.phrase("platform.token_issued", platform=phrase("setup.platform")),
    )


async def _stream(api: Api) -> list[Check]:
    try:
        endpoint = URL(await api.stream_address())
    except ApiError as error:
        return [
            _failed(phrase("check.ticket"), error),
            Check(phrase("check.stream_host"), "skipped", phrase("doctor.no_ticket")),
        ]
    origin = endpoint.origin().with_scheme("https" if endpoint.scheme == "wss" else "http")
    ticket = Check(phrase("check.ticket"), "ok", phrase("doctor.ticket"))
    return [ticket, await _reach(api, phrase("check.stream_host"), origin)]


def _probes(settings: DingTalkSettings) -> dict[str, Call]:
    """Calls about things that do not exist. DingTalk checks the permission before it looks for them."""
    probes = {"qyapi_robot_sendmsg": resolve_call(NOTHING, settings.client_id)}
    if settings.reply == "card":
        probes["Card.Instance.Write"] = wire.update(NOTHING, {"flowStatus": "3"})
        probes["Card.Streaming.Write"] = wire.frame(NOTHING, settings.card_content_key, NOTHING)
    return probes


async def _permission(api: Api, scope: str, probe: Call) -> Check:
    finding = await permission_finding(api.call(probe, attempts=1), next_action, denied_statuses=(403,))
    return Check(operating.phrase("check.permission", scope=scope), *finding)


async def _reply_host(api: Api) -> Check:
    if api.settings.api_url != API_URL and api.settings.oapi_url == OAPI_URL:
        return Check(phrase("check.reply_host"), "skipped", phrase("doctor.one_url"), phrase("doctor.set_both"))
    return await _reach(api, phrase("check.reply_host"), URL(api.settings.oapi_url))


async def _download_hosts(api: Api) -> list[Check]:
    if (api.settings.api_url, api.settings.oapi_url) != (API_URL, OAPI_URL):
        return [Check(phrase("check.download_hosts"), "skipped", phrase("doctor.other_urls"))]
    return await asyncio.gather(
        *(_reach(api, operating.phrase("check.download_host"), URL(f"https://{host}")) for host in STORAGE_HOSTS)
    )


async def _reach(api: Api, name: str, url: URL) -> Check:
    try:
        await api.network.reach(url, api.settings.request_timeout)
    except UntrustedHost as error:
        return Check(name, "skipped", operating.phrase("platform.not_tried", error=error))
    except ApiError as error:
        return _failed(name, error)
    return Check(name, "ok", operating.phrase("platform.answers", host=url.host))
