"""Allow lists and pairing."""

import re

from tests.support.pictures import picture

CLOSED = {"allow_users": None, "allow_groups": None}


def code_in(message):
    return re.search(r"code (\w{8})", message.text)[1]


async def test_only_the_listed_user_runs_and_refusals_download_nothing(start_bridge, dingtalk):
    bridge = await start_bridge({"channels": {"team": {"allow_users": ["staff-7"], "pairing": False}}})
    refused = [
        await dingtalk.dm("staff-8").rich_text("hi", picture()),
        await dingtalk.dm("staff-7").rich_text("hi", picture(), senderStaffId=None),
        await dingtalk.group("cidOther==", "staff-7").rich_text("hi", picture()),
        await dingtalk.group("cidGroup1==", "staff-8").rich_text("hi", picture()),
    ]
    for push in refused:
        await dingtalk.acked(push)
    await dingtalk.dm("staff-7").text("<<say welcome>>")
    assert (await dingtalk.next_message()).text == "welcome"
    logged = [await bridge.wait_log("message.refused", message_id=push.message_id) for push in refused]
    assert [(event["add"], event["to"]) for event in logged] == [
        ("staff-8", "allow_users"),
        ("$:LWCP_v1:$staff-7", "allow_users"),
        ("cidOther==", "allow_groups"),
        ("staff-8", "allow_users"),
    ]
    assert (len(bridge.agent.prompts), dingtalk.calls_to("download"), len(dingtalk.messages)) == (1, [], 1)
    assert "allow_users_lacks=staff-8" in (await bridge.cli("trace", refused[0].message_id)).stdout


async def test_a_star_does_not_admit_outsiders(bridge, dingtalk):
    push = await dingtalk.dm("guest").text("hi", senderStaffId="", senderCorpId="dingother")
    await bridge.wait_log("message.refused", message_id=push.message_id)


async def test_pairing_admits_at_once_survives_a_restart_and_can_be_revoked(start_bridge, dingtalk):
    bridge = await start_bridge({"channels": {"team": CLOSED}})
    chat, group = dingtalk.dm("newcomer"), dingtalk.group(user="newcomer")
    await chat.text("hello")
    code = code_in(await chat.next_message())
    await dingtalk.acked(await chat.text("hello again"))
    assert [each["code"] for each in (await bridge.cli("pairing", "list", "--json")).json()] == [code]
    assert (await bridge.cli("pairing", "approve", "WRONG123")).code == 1
    assert (await bridge.cli("pairing", "approve", code.lower())).code == 0
    assert "You can use this bot now" in (await chat.next_message()).text
    await group.text("hello")
    approved = await bridge.cli("pairing", "approve", "WRONG123", group_code := code_in(await group.next_message()))
    assert (approved.code, "Error: WRONG123: no open request" in approved.stderr) == (1, True)
    assert f"dingbridge pairing approve {group_code} --members" in approved.stderr
    assert "People who have been let in" in (await group.next_message()).text

    await bridge.wait_log("reply.sent", 4)
    await bridge.kill()
    assert "it crashed or was killed" in (await bridge.cli("channel", "status")).stderr
    listed = (await bridge.cli("pairing", "list", "--json")).json()
    assert [each["subject"] for each in listed if each["approved_at"]] == ["cidGroup1==", "newcomer"]
    await bridge.start()
    await group.text("<<say in the group>>")
    assert "in the group" in (await group.next_message()).text
    await chat.text("<<hold>><<say finished>>")
    await bridge.agent.wait("held")
    await dingtalk.acked(await chat.text("<<say never>>"))
    assert (await bridge.cli("pairing", "revoke", "newcomer")).code == 0
    assert "access was withdrawn" in (await chat.next_message()).text
    bridge.agent.release()
    assert (await chat.next_message()).text == "finished"
    assert len(bridge.agent.prompts) == 2


async def test_a_flood_of_strangers_gets_few_codes_and_stores_no_text(start_bridge, dingtalk):
    bridge = await start_bridge({"channels": {"team": CLOSED}})
    pushes = [await dingtalk.dm(f"stranger{n}").text("unwanted " * 500) for n in range(100)]
    for push in pushes:
        await dingtalk.acked(push)
    await bridge.wait_log("reply.sent", 50)
    assert await bridge.stop() == 0
    assert len(dingtalk.messages) == 50
    assert "crashed" not in (await bridge.cli("channel", "status")).stderr
    assert not any(b"unwanted" in path.read_bytes() for path in bridge.state_dir.iterdir())


async def test_pairing_can_make_an_admin_who_stays_one_until_revoked(start_bridge, dingtalk):
    bridge, chat = await start_bridge({"channels": {"team": {"allow_users": []}}}), dingtalk.dm("boss")
    await chat.text("hello")
    code = code_in(await chat.next_message())
    assert (await bridge.cli("pairing", "approve", code, "--admin")).code == 0
    assert "You are now an admin" in (await chat.next_message()).text
    await bridge.restart()
    await chat.text("/whoami")
    assert "You are an admin" in (await chat.next_message()).text
    assert (await bridge.cli("channel", "status", "--json")).json()["channels"]["team"]["admins"] == 1
    await bridge.cli("pairing", "revoke", "boss")
    assert (await bridge.cli("channel", "status", "--json")).json()["channels"]["team"]["admins"] == 0
