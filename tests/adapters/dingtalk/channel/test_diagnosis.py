from adapters.dingtalk.channel import DingTalkChannel


async def checks(rig, **keys):
    return {check.name: check for check in await DingTalkChannel.diagnose(rig.settings(**keys))}


async def test_a_good_set_up_passes_without_connecting_or_messaging(rig, dingtalk):
    found = await checks(rig, reply="card")
    assert found.pop("download hosts").outcome == "skipped"
    found.pop("proxy")
    assert {check.outcome for check in found.values()} == {"ok"}
    assert {"credentials", "Stream ticket", "Stream host", "permission Card.Streaming.Write"} <= set(found)
    assert dingtalk.connections == dingtalk.messages == dingtalk.cards == []


async def test_a_missing_permission_is_named(rig, dingtalk):
    dingtalk.robot.permissions.remove("Card.Instance.Write")
    found = await checks(rig, reply="card")
    (failed,) = [check for check in found.values() if check.outcome == "fail"]
    assert "Card.Instance.Write" in failed.fix


async def test_with_a_wrong_secret_what_cannot_be_checked_says_so(rig):
    found = await checks(rig, client_secret="mistyped")
    assert found["credentials"].outcome == found["Stream ticket"].outcome == "fail"
    assert "client_secret" in found["credentials"].fix
    assert found["permission qyapi_robot_sendmsg"].outcome == "skipped"
    assert "mistyped" not in str(found)


async def test_an_app_that_is_not_this_robot_fails_and_says_what_to_create(rig, dingtalk):
    dingtalk.fail("download", status=400, code="invalidParameter.robotCode.auth")
    check = (await checks(rig))["permission qyapi_robot_sendmsg"]
    assert (check.outcome, "钉钉应用" in check.fix) == ("fail", True)
