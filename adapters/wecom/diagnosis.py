"""The channel's checks for `doctor`. None opens a socket: a subscription would evict the running bridge."""

from yarl import URL

from adapters.wecom.robot import MEDIA_HOST, host_rules, next_action
from adapters.wecom.settings import WS_URL, WeComSettings
from adapters.wecom.texts import phrase
from bridge.channel.reports import Check
from bridge.kit.faults import ApiError
from bridge.kit.network import Network
from bridge.texts import operating


async def diagnose(settings: WeComSettings) -> list[Check]:
    network, socket = Network(host_rules(settings)), URL(settings.ws_url)
    hosts = {phrase("check.socket_host"): socket.origin().with_scheme("https" if socket.scheme == "wss" else "http")}
    if settings.ws_url == WS_URL:
        hosts[operating.phrase("check.download_host")] = URL(f"https://{MEDIA_HOST}")
    checks = [Check(operating.phrase("check.proxy"), *network.proxies.finding(socket))]
    try:
        for name, url in hosts.items():
            try:
                await network.reach(url, settings.request_timeout)
            except ApiError as error:
                checks.append(Check(name, "fail", str(error), next_action(error)))
            else:
                checks.append(Check(name, "ok", operating.phrase("platform.answers", host=url.host)))
    finally:
        await network.close()
    detail = phrase("doctor.one_connection")
    return [*checks, Check(operating.phrase("check.credentials"), "skipped", detail, phrase("doctor.see_status"))]
