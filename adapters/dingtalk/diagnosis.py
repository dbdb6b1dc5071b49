"""The channel's checks for `doctor`. None opens a Stream connection or reaches a person."""

import asyncio

from yarl import URL

from adapters.dingtalk.api.client import Api
from adapters.dingtalk.api.errors import next_action
from adapters.dingtalk.downloads import resolve_call
from adapters.dingtalk.progress import wire
from adapters.dingtalk.settings import API_URL, OAPI_URL, DingTalkSettings
from bridge.channel.reports import Check
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError
from bridge.kit.hosts import UntrustedHost
from bridge.kit.permissions import permission_finding

STORAGE_HOSTS = ("wukong-file-im-zjk.oss-cn-zhangjiakou.aliyuncs.com", "wukong-file-im-sz.oss-cn-shenzhen.aliyuncs.com")
NOTHING = "dingbridge-doctor"


async def diagnose(settings: DingTalkSettings) -> list[Check]:
    api = Api("doctor", settings)
    try:
        credentials, stream, webhooks, downloads = await asyncio.gather(
            _credentials(api), _stream(api), _reply_host(api), _download_hosts(api)
        )
        permissions = [
            await _permission(api, scope, probe)
            if credentials.outcome == "ok"
            else Check(f"permission {scope}", "skipped", "cannot be checked without a token")
            for scope, probe in _probes(settings).items()
        ]
        return [_proxy(api), credentials, *stream, *permissions, webhooks, *downloads]
    finally:
        await api.close()


def _failed(name: str, error: ApiError) -> Check:
    return Check(name, "fail", str(error), next_action(error))


def _proxy(api: Api) -> Check:
    return Check("proxy", *api.network.proxies.finding(URL(api.address)))


async def _credentials(api: Api) -> Check:
    try:
        await api.token.get()
    except ApiError as error:
        return _failed("credentials", error)
    return Check("credentials", "ok", "DingTalk issued a token")


async def _stream(api: Api) -> list[Check]:
    try:
        endpoint = URL(await api.stream_address())
    except ApiError as error:
        return [_failed("Stream ticket", error), Check("Stream host", "skipped", "not known without a ticket")]
    origin = endpoint.origin().with_scheme("https" if endpoint.scheme == "wss" else "http")
    ticket = Check("Stream ticket", "ok", "issued, and left unused so that a running bridge keeps its messages")
    return [ticket, await _reach(api, "Stream host", origin)]


def _probes(settings: DingTalkSettings) -> dict[str, Call]:
    """Calls about things that do not exist. DingTalk checks the permission before it looks for them."""
    probes = {"qyapi_robot_sendmsg": resolve_call(NOTHING, settings.client_id)}
    if settings.reply == "card":
        probes["Card.Instance.Write"] = wire.update(NOTHING, {"flowStatus": "3"})
        probes["Card.Streaming.Write"] = wire.frame(NOTHING, settings.card_content_key, NOTHING)
    return probes


async def _permission(api: Api, scope: str, probe: Call) -> Check:
    finding = await permission_finding(api.call(probe, attempts=1), next_action, denied_statuses=(403,))
    return Check(f"permission {scope}", *finding)


async def _reply_host(api: Api) -> Check:
    if api.settings.api_url != API_URL and api.settings.oapi_url == OAPI_URL:
        return Check("reply host", "skipped", "api_url is set but oapi_url is not", "Set both, or neither")
    return await _reach(api, "reply host", URL(api.settings.oapi_url))


async def _download_hosts(api: Api) -> list[Check]:
    if (api.settings.api_url, api.settings.oapi_url) != (API_URL, OAPI_URL):
        return [
            Check("download hosts", "skipped", "the base URLs are not DingTalk's, so the storage hosts are unknown")
        ]
    return await asyncio.gather(*(_reach(api, "download host", URL(f"https://{host}")) for host in STORAGE_HOSTS))


async def _reach(api: Api, name: str, url: URL) -> Check:
    try:
        await api.network.reach(url, api.settings.request_timeout)
    except UntrustedHost as error:
        return Check(name, "skipped", f"not tried: {error}")
    except ApiError as error:
        return _failed(name, error)
    return Check(name, "ok", f"{url.host} answers")
