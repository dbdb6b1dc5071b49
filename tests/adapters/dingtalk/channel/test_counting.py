from datetime import datetime

from adapters.dingtalk.allowances import AllowanceMeter
from adapters.dingtalk.months import CHINA
from bridge.model import StoreError
from bridge.store.notes import Notes
from tests.support.channel import reply_to


def used(channel):
    return {allowance.name: allowance.used for allowance in channel.status().allowances}


async def test_paid_calls_are_counted_and_the_counts_survive_a_restart(rig, dingtalk):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.dm().picture(b"x"))
    dingtalk.fail("download", status=403, code="Forbidden.AccessDenied.QpsLimitForAppkeyAndApi")
    await rig.fetch(envelope.attachments[0])
    await channel.send(reply_to(envelope, "seen"))
    await rig.stop()
    assert used(await rig.start()) == {"api": 1, "messages": 2}


async def test_meters_that_overlap_add_up_and_warn_of_their_sum_and_a_refused_write_counts_once(rig, monkeypatch):
    async def refuse(*_):
        raise StoreError("the disk is full")

    meters = [AllowanceMeter("team", rig, lambda: rig.settings(api_allowance=10)) for _ in range(3)]
    for meter in meters:
        await meter.load()
    for meter in meters * 3:
        meter.spent("api")
    with monkeypatch.context() as patch:
        patch.setattr(Notes, "change", refuse)
        await meters[0].close()
    assert not rig.alerts
    for meter in meters:
        await meter.close()
    assert meters[2].report()[0].used == 9
    assert "9 of 10" in rig.alerts["allowance_near:team:api"]


async def test_the_month_turns_at_midnight_in_china_and_has_a_forecast(rig):
    now = datetime(2027, 3, 22, tzinfo=CHINA)
    allowances = AllowanceMeter("team", rig, rig.settings, lambda: now.timestamp())

    def api():
        return allowances.report()[0]

    now = datetime(2027, 3, 27, tzinfo=CHINA)
    for _ in range(50):
        allowances.spent("api")
    allowances.exhausted("api")
    assert (api().used, api().forecast, api().exhausted) == (50, 100, True)
    now = datetime(2027, 3, 31, 23, 59, tzinfo=CHINA)
    assert api().used == 50
    now = datetime(2027, 4, 1, tzinfo=CHINA)
    assert (api().used, api().exhausted, allowances.running_low) == (0, False, False)
    now = datetime(2027, 4, 11, tzinfo=CHINA)
    allowances.spent("api")
    assert api().forecast == 3


async def test_the_quota_callback_is_an_alert_and_never_a_message(rig, dingtalk):
    channel = await rig.start()
    dingtalk.switches.stream_allowance = 0
    await dingtalk.acked(await dingtalk.dm().text("withheld"))
    status = channel.status()
    assert [(envelope.withheld, envelope.content) for envelope in rig.envelopes] == [(True, ())]
    assert (status.healthy, status.allowances[1].exhausted) == (False, True)
    assert "allowance is spent" in status.last_error
    assert "allowance is spent" in rig.alerts["allowance_spent:team:messages"]
    dingtalk.switches.stream_allowance = None
    await rig.envelope(dingtalk.dm().text("back"))
    assert channel.status().healthy
