"""A clock for schedules that a test sets by hand, and ways to see what then fires."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo


class Clock:
    def __init__(self, local, zone="Asia/Shanghai"):
        self.zone = zone
        self.set(local)

    def set(self, local):
        self.now = datetime.fromisoformat(local).replace(tzinfo=ZoneInfo(self.zone)).timestamp()

    def drive(self, rig):
        rig.settings = replace(rig.settings, timezone=self.zone)
        rig.core.schedules.clock = lambda: self.now


async def look(rig):
    """Lets the scheduler look at the clock, and gives the number of turns that this made."""

    def turns(db):
        return db.execute("SELECT count(*) FROM turns").fetchone()[0]

    before = await rig.store.database.read(turns)
    await rig.core.scheduler.look()
    return await rig.store.database.read(turns) - before


async def run_due(rig, answer="done"):
    """Has the agent answer all that fires now, and gives what the chats are told."""
    for _ in range(await look(rig)):
        (await rig.agent.next_prompt()).answer(answer)
    return await rig.unread()
