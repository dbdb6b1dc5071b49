"""The channel's checks for `doctor`. None opens a socket: a subscription would evict the running bridge."""

from yarl import URL

from adapters.wecom.robot import MEDIA_HOST, host_rules, next_action
from adapters.wecom.settings import WS_URL, WeComSettings
from bridge.channel.reports import Check
from bridge.kit.faults import ApiError
from bridge.kit.network import Network


async def diagnose(settings: WeComSettings) -> list[Check]:
    network, socket = Network(host_rules(settings)), URL(settings.ws_url)
    hosts = {"socket host": socket.origin().with_scheme("https" if socket.scheme == "wss" else "http")}
    if settings.ws_url == WS_URL:
        hosts["download host"] = URL(f"https://{MEDIA_HOST}")
    checks = [Check("proxy", *network.proxies.finding(socket))]
    try:
        for name, url in hosts.items():
            try:
                await network.reach(url, settings.request_timeout)
            except ApiError as error:
                checks.append(Check(name, "fail", str(error), next_action(error)))
            else:
                checks.append(Check(name, "ok", f"{url.host} answers"))
    finally:
        await network.close()
    detail = "WeCom allows one connection, so trying them would disconnect a running bridge"
    return [*checks, Check("credentials", "skipped", detail, "Run the bridge, and see `dingbridge channel status`")]
