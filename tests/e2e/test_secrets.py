"""No secret that the bridge knows reaches a chat."""

MODEL_KEY = "sk-0123456789abcdef"


async def test_secrets_are_masked_in_answers_requests_and_files(start_bridge, dingtalk):
    bridge = await start_bridge({"agents": {"main": {"env": {"OPENAI_API_KEY": MODEL_KEY, "OTHER_KEY": "dummy"}}}})
    chat, secret = dingtalk.group(), dingtalk.robot.client_secret
    await chat.text(
        f"<<ask-quietly curl -u {secret}>><<write notes.txt {secret}>>"
        f"<<stream dummy {secret[:5]}|{secret[5:]} and {MODEL_KEY}\n[FILE: notes.txt]>>"
    )
    assert "curl -u ******" in (await chat.next_message()).text
    await chat.text("/approve")
    await dingtalk.until(lambda: "holds a key or a password" in chat.messages[-1].text)
    said = "\n".join(message.text for message in chat.messages)
    assert "dummy ****** and ******" in said.replace("\\", "")
    assert (secret in said, MODEL_KEY in said, dingtalk.uploads) == (False, False, [])
    (bridge.folder / "leak.txt").write_text(secret)
    assert (await bridge.cli("send", "--user", "user001", "--file", "leak.txt")).code == 2
