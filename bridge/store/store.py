"""The parts of the state, behind one handle."""

from pathlib import Path

from bridge.store.connection import Engine
from bridge.store.conversations import Conversations
from bridge.store.database import Database
from bridge.store.history import History
from bridge.store.inbox import Inbox
from bridge.store.notes import Notes
from bridge.store.outbox import Outbox
from bridge.store.pairings import Pairings
from bridge.store.quotes import QuotedMessages
from bridge.store.requests import Requests
from bridge.store.schedules import StoredSchedules
from bridge.store.sessions import Sessions
from bridge.store.triggers import TriggerRecords
from bridge.store.turns import Turns
from bridge.store.usage import Usage


class Store:
    def __init__(self, files_dir: Path, engine: Engine | None = None) -> None:
        self.database = Database(files_dir, engine)
        self.conversations = Conversations(self.database)
        self.history = History(self.database)
        self.inbox = Inbox(self.database)
        self.outbox = Outbox(self.database)
        self.pairings = Pairings(self.database)
        self.quoted = QuotedMessages(self.database)
        self.requests = Requests(self.database)
        self.usage = Usage(self.database)
        self.sessions = Sessions(self.database)
        self.schedules = StoredSchedules(self.database)
        self.triggers = TriggerRecords(self.database)
        self.turns = Turns(self.database)

    def notes(self, scope: str) -> Notes:
        return Notes(self.database, scope)
