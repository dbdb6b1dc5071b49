import os

from yarl import URL

from bridge.kit.proxies import Proxies


def test_proxy_variables(monkeypatch):
    variables = {"HTTPS_PROXY": "u:hidden@proxy.test:3128", "NO_PROXY": ".inner.test", "ALL_PROXY": "socks5://s.test"}
    monkeypatch.setattr(os, "environ", variables)
    proxies = Proxies()
    assert proxies.name_for(URL("wss://outer.test")) == "http://proxy.test:3128"
    assert proxies.for_url(URL("https://outer.test")).password == "hidden"
    for direct in (
        "https://a.inner.test",
        "https://127.0.0.1",
        "https://localhost",
        "https://[::1]",
        "http://outer.test",
    ):
        assert proxies.for_url(URL(direct)) is None
    assert proxies.unusable == ["ALL_PROXY"]
