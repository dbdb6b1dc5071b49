import uvloop

from adapters.dingtalk.journal import Journal
from bridge.store.database import Database
from bridge.store.notes import Notes


def test_saving_twice_at_once_works_on_the_loop_that_the_bridge_runs_on(tmp_path):
    async def save_twice():
        database = Database(tmp_path)
        notes = Notes(database, "scope")
        journal = Journal(notes, "key", lambda: "value")
        await journal.load()
        journal.save_within(0)
        journal.save_within(30)
        await journal.close()
        stored = await notes.all()
        await database.close()
        return stored

    assert uvloop.run(save_twice()) == {"key": "value"}
