"""Host rules and error sorting. Nothing here contacts anything but the simulator."""

import json
import socket

import pytest
from pydantic import ValidationError
from yarl import URL

from adapters.dingtalk.api.errors import read_response
from adapters.dingtalk.api.hosts import host_rules, webhook_url
from adapters.dingtalk.progress.wire import parse_press
from adapters.dingtalk.settings import DingTalkSettings
from bridge.kit.faults import ApiError, Fault
from bridge.kit.hosts import UntrustedHost
from bridge.kit.network import Network


def rules(**keys):
    return host_rules(DingTalkSettings(type="dingtalk", agent="main", client_id="a", client_secret="b", **keys))


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("http://a.aliyuncs.com/x%2Fy%7e.file?S=a%2Bb%3D&t=+", "https://a.aliyuncs.com/x%2Fy%7e.file?S=a%2Bb%3D&t=+"),
        ("http://a.example:80/a/../b", "https://a.example/a/../b"),
        ("http://a.example:8443/", "https://a.example:8443/"),
        ("http://gateway.test:81/f", "http://gateway.test:81/f"),
    ],
)
def test_urls_become_https_and_are_otherwise_untouched(given, used):
    assert str(rules(api_url="http://gateway.test").secured(given)) == used


@pytest.mark.parametrize(
    "address", ["file:///a", "ftp://a.example/", "", "https://", "https://u@a.example/", "http://[", "http://a..b/"]
)
def test_what_is_no_plain_web_address_is_refused(address):
    with pytest.raises(UntrustedHost):
        rules().secured(address)


def test_only_known_names_may_be_private():
    known = rules(download_hosts=["*.Files.example"])
    assert all(map(known.may_be_private, ["a.b.aliyuncs.com", "dingtalk.com", "files.example", "x.files.example"]))
    assert not any(map(known.may_be_private, ["notaliyuncs.com", "dingtalk.com.example", "localhost", "127.0.0.1"]))


def test_download_hosts_are_bare_names():
    with pytest.raises(ValidationError, match="bare host names"):
        rules(download_hosts=["https://files.example/"])


def test_webhooks_go_to_dingtalk_only():
    known = rules(download_hosts=["files.example"])
    assert (
        str(webhook_url(known, "http://oapi.dingtalk.com/robot?session=1"))
        == "https://oapi.dingtalk.com/robot?session=1"
    )
    for host in ("bucket.aliyuncs.com", "files.example", "oapi.dingtalk.com.example"):
        with pytest.raises(UntrustedHost):
            webhook_url(known, f"https://{host}/robot")


class AlwaysLoopback:
    async def resolve(self, host, port, family):
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]


async def test_what_a_name_resolves_to_is_checked_again_on_connecting(dingtalk):
    network = Network(rules(download_hosts=["ours.localhost"]), AlwaysLoopback())
    try:
        async with network.request("GET", URL(dingtalk.url).with_host("ours.localhost")) as response:
            assert response.status == 404
        with pytest.raises(UntrustedHost):
            async with network.request("GET", URL(dingtalk.url).with_host("theirs.localhost")):
                pass
    finally:
        await network.close()


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (200, {"errcode": 88, "sub_code": "40014"}, Fault.TOKEN),
        (200, {"errcode": "42001"}, Fault.TOKEN),
        (200, {"errcode": 88}, Fault.UNCERTAIN),
        (200, {"errcode": 90020}, Fault.ALLOWANCE),
        (200, {"status": 1111, "punish": "deny"}, Fault.THROTTLED),
        (200, "<html>", Fault.UNCERTAIN),
        (200, {"success": False}, Fault.REFUSED),
        (200, {"success": True, "result": False}, Fault.REFUSED),
        (200, {"success": False, "code": "system.busy"}, Fault.UNCERTAIN),
        (400, {"code": "send.too.fast"}, Fault.THROTTLED),
        (400, {"code": "unknown.send.result"}, Fault.UNCERTAIN),
        (400, {"code": "group.disbanded", "message": "private words"}, Fault.REFUSED),
        (403, {"code": "Forbidden.AccessDenied.QpmLimitForAppkeyAndApi"}, Fault.THROTTLED),
        (403, "<html>", Fault.UNREACHABLE),
    ],
)
def test_failures_are_sorted_by_code_before_status(status, body, fault):
    with pytest.raises(ApiError) as raised:
        read_response("call", status, json.dumps(body).encode())
    assert raised.value.fault is fault
    assert "private" not in str(raised.value)


def test_an_errcode_of_zero_may_be_a_string():
    assert read_response("call", 200, b'{"errcode": "0"}') == {"errcode": "0"}


@pytest.mark.parametrize("picked", ["deny", ["deny"], {"value": "deny"}, {"value": ["deny"]}])
@pytest.mark.parametrize("key", ["content", "value"])
def test_a_form_is_read_in_each_of_its_shapes(picked, key):
    action = {"cardPrivateData": {"actionIds": ["submit"], "params": {"form": {"choice": picked}}}}
    assert parse_press(json.dumps({key: json.dumps(action)})).values == ("deny",)
