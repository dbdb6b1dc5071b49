import uvloop

from bridge.kit.notes import BatchedNote, BestEffortNotes
from tests.support.channel import Rig


def test_saving_twice_at_once_works_on_the_loop_that_the_bridge_runs_on(tmp_path):
    async def save_twice():
        host = Rig(None, tmp_path)
        notes = BestEffortNotes(host.notes("team"))
        note = BatchedNote(notes, "key", lambda: "value")
        await note.load()
        note.save_within(0)
        note.save_within(30)
        await note.close()
        stored = await notes.all()
        await host.close()
        return stored

    assert uvloop.run(save_twice()) == {"key": "value"}
