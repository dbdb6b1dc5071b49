"""DingTalk's hosts."""

from yarl import URL

from adapters.dingtalk.settings import DingTalkSettings
from bridge.kit.hosts import HostRules, UntrustedHost, host_of, is_under

USER_AGENT = "dingbridge-sdk-python/1"


def host_rules(settings: DingTalkSettings) -> HostRules:
    return HostRules([settings.api_url, settings.oapi_url], ["dingtalk.com", "aliyuncs.com", *settings.download_hosts])


def webhook_url(rules: HostRules, address: str) -> URL:
    url = rules.secured(address)
    host = host_of(url)
    if host not in rules.configured and not is_under(host, ["dingtalk.com"]):
        raise UntrustedHost(f"{host} is not DingTalk's")
    return url
