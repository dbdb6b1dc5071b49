import asyncio
import random

import pytest
from yarl import URL

from bridge.model import Attachment, AttachmentError, Problem
from bridge.settings import Limits

DATA = random.Random(1).randbytes(700_000)


def coded(code, **others):
    return Attachment("image", {"code": code, **others})


async def failure(rig, attachment):
    with pytest.raises(AttachmentError) as raised:
        await rig.fetch(attachment)
    return raised.value


async def test_the_download_code_is_preferred_and_the_signed_url_is_untouched(rig, dingtalk):
    await rig.start()
    file = dingtalk.host(DATA)
    envelope = await rig.envelope(dingtalk.dm().picture(file))
    assert await rig.fetch(envelope.attachments[0]) == DATA
    assert [call.body["downloadCode"] for call in dingtalk.calls_to("download")] == [file.code]
    assert len(dingtalk.calls_to("token")) == 1


async def test_the_other_code_serves_when_the_first_fails_or_is_missing(rig, dingtalk):
    await rig.start()
    file = dingtalk.host(DATA)
    assert await rig.fetch(coded(file.picture_code, fallback_code=file.code)) == DATA
    assert await rig.fetch(Attachment("image", {"fallback_code": file.code})) == DATA


@pytest.mark.parametrize(
    ("behaviour", "problem", "transient"),
    [
        ({"always": "hang"}, Problem.STALLED, True),
        ({"always": "stall"}, Problem.STALLED, True),
        ({"always": "cut"}, Problem.DAMAGED, True),
        ({"always": 503}, Problem.UNREACHABLE, True),
        ({"always": 404}, Problem.EXPIRED, False),
    ],
)
async def test_a_failing_store_is_named_without_the_url(rig, dingtalk, behaviour, problem, transient):
    await rig.start()
    if problem is Problem.STALLED:
        rig.limits = Limits(download_stall=0.15)
    error = await failure(rig, coded(dingtalk.host(DATA, **behaviour).code))
    assert (error.problem, error.transient) == (problem, transient)
    assert error.detail.startswith("127.0.0.1: ")
    assert "Signature" not in error.detail


async def test_refusals_say_why(rig, dingtalk):
    await rig.start()
    rig.limits = Limits(download_bytes=1000)
    code = dingtalk.host(DATA).code
    errors = [
        await failure(rig, Attachment("file", {})),
        await failure(rig, coded(dingtalk.host(DATA, expired=True).code)),
        await failure(rig, coded(code)),
    ]
    dingtalk.switches.api_allowance = 0
    errors.append(await failure(rig, coded(code)))
    dingtalk.robot.permissions.clear()
    errors.append(await failure(rig, coded(code)))
    assert [error.problem for error in errors] == [
        Problem.NOT_PROVIDED,
        Problem.EXPIRED,
        Problem.TOO_LARGE,
        Problem.ALLOWANCE_SPENT,
        Problem.NO_PERMISSION,
    ]
    assert not any(error.transient for error in errors)
    assert "qyapi_robot_sendmsg" in errors[-1].detail


@pytest.mark.parametrize("way", ["url", "redirect"])
async def test_a_private_host_that_is_not_configured_is_refused(rig, dingtalk, way):
    await rig.start()
    elsewhere = f"http://localhost:{URL(dingtalk.url).port}/ddmedia"
    error = await failure(rig, coded(dingtalk.host(DATA, **{way: elsewhere}).code))
    assert (error.problem, error.transient) == (Problem.UNTRUSTED_HOST, False)
    assert "localhost" in error.detail


async def test_redirects_are_followed_but_not_for_ever(rig, dingtalk):
    await rig.start()
    moved = dingtalk.host(DATA, redirect="/ddmedia/gone")
    assert "HTTP 404" in (await failure(rig, coded(moved.code))).detail
    moved.redirect = "#again"
    assert "too many redirects" in (await failure(rig, coded(moved.code))).detail


@pytest.mark.parametrize("shape", [(400, "InvalidAuthentication"), (401, "Unauthorized"), (400, "token.notExisted")])
async def test_a_revoked_token_is_renewed_once_for_all(rig, dingtalk, shape):
    await rig.start()
    await rig.fetch(coded(dingtalk.host(b"x").code))
    dingtalk.switches.stale_token = shape
    dingtalk.revoke_tokens()
    assert await asyncio.gather(*(rig.fetch(coded(dingtalk.host(b"x").code)) for _ in range(5))) == [b"x"] * 5
    assert len(dingtalk.calls_to("token")) == 2


async def test_passing_api_failures_are_retried(rig, dingtalk):
    await rig.start()
    dingtalk.fail("download", status=504, body="<html>Gateway Timeout</html>")
    dingtalk.fail("download", 3, status=403, code="Forbidden.AccessDenied.QpsLimitForApi")
    assert await rig.fetch(coded(dingtalk.host(b"x").code)) == b"x"


async def test_a_hanging_token_call_times_out(rig, dingtalk):
    dingtalk.hang("token", None)
    await rig.launch(request_timeout=0.1)
    error = await failure(rig, coded("any"))
    assert (error.problem, error.transient) == (Problem.UNREACHABLE, True)
    assert "oauth2/accessToken" in error.detail


async def test_another_robots_code_is_not_called_expired(rig, dingtalk):
    await rig.start()
    file = dingtalk.host(DATA, robot=dingtalk.add_robot("dingother"))
    assert (await failure(rig, coded(file.code))).problem is Problem.NO_PERMISSION
