"""One bridge serves every platform at once."""

from contextlib import AsyncExitStack

from tests.contract.driver import Picture, drivers
from tests.contract.stage import staged
from tests.support.people import Exchange, digests
from tests.support.pictures import picture


async def test_each_platform_gets_its_own_answer_and_its_agent_its_own_picture():
    async with AsyncExitStack() as stack:
        first, *others = platforms = [await stack.enter_async_context(driver()) for driver in drivers().values()]
        stage = await stack.enter_async_context(staged(first))
        for number, platform in enumerate(others):
            channel = {"agent": "main", "allow_users": ["person0"], **platform.channel()}
            stage.bridge.configure({"channels": {f"other{number}": channel}})
        await stage.start()
        chats = [platform.chat("person0") for platform in platforms]
        for number, (platform, chat) in enumerate(zip(platforms, chats, strict=True)):
            await platform.connected()
            await chat.say(f"<<say answer {number}>>", Picture(picture(seed=number)))
        for number, chat in enumerate(chats):
            assert (await chat.next()).text == f"answer {number}"
            [prompt] = stage.prompts_with(f"answer {number}")
            assert Exchange(prompt, []).images == digests(picture(seed=number))
