from adapters.dingtalk.markdown import split
from bridge.agents.events import PermissionOption, PermissionRequest
from bridge.channel.approvals.asks import permission_ask, wording
from bridge.settings import ChannelSettings


def test_a_long_request_shows_both_ends_and_fits_one_message():
    for filler in ("\u200b", "汉", "😀", '"'):
        command = f"echo {filler * 50_000}; rm -rf data"
        request = PermissionRequest("1", command, command, (PermissionOption("always", "allow_always", command),))
        ask = permission_ask(request, "en")
        text = wording(ask, request, 1, ChannelSettings(type="x", agent="main"), "en")
        assert split(text, markdown=False, tables="keep") == [text]
        assert "characters left out" in ask.detail
        assert (ask.detail[:5], ask.detail[-13:]) == ("echo ", "; rm -rf data")
