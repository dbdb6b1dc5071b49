"""A local stand-in for Feishu, written from its documentation and checked by its official SDK.

async with Feishu() as feishu:
    chat = feishu.dm("ou_lin")
    await chat.post("what is this?", feishu.image(png))
    assert (await chat.next_message()).text == "a chart"
"""
