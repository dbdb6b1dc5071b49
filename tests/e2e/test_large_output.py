"""Very large output from an agent."""

import psutil

from tests.support.pictures import noise


async def test_an_answer_in_one_huge_chunk_is_cut_and_delivered(start_bridge, dingtalk):
    await start_bridge({"limits": {"outgoing_file_bytes": 400_000}})
    chat = dingtalk.dm()
    await chat.text("<<big 1 500000>>")
    _summary, file, notice = [await chat.next_message() for _ in range(3)]
    assert (90_000 < len(file.upload.data) <= 100_000, "length or step limit" in notice.text) == (True, True)


async def test_pictures_that_an_agent_outputs_leave_memory_with_their_turn(bridge, dingtalk):
    (bridge.workspace / "big.png").write_bytes(noise(width=1000, height=1000))
    chat, used = dingtalk.dm(), []
    for turn in range(1, 7):
        await chat.text(f"<<image {bridge.workspace / 'big.png'}>>" * 3)
        await bridge.wait_log("reply.sent", 3 * turn)
        used.append(psutil.Process(bridge.pid).memory_info().rss)
    assert used[-1] - used[1] < 24_000_000  # Each turn's pictures take 12 MB as base64.
