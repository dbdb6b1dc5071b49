-- Times are seconds since the epoch. Paths are relative to state_dir, so that the folder can move.

-- sender_id is empty where a whole chat shares the conversation. /new clears is_current.
CREATE TABLE conversations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    chat_id TEXT NOT NULL,
    sender_id TEXT NOT NULL,
    is_current INTEGER NOT NULL DEFAULT 1,
    is_group INTEGER NOT NULL,
    chat_title TEXT NOT NULL,
    sender_name TEXT NOT NULL,
    title TEXT NOT NULL DEFAULT '',
    agent TEXT NOT NULL DEFAULT '',
    session_id TEXT,
    workspace TEXT,
    briefed INTEGER NOT NULL DEFAULT 0,
    picture_bytes INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL
);
CREATE UNIQUE INDEX conversations_current ON conversations (channel, chat_id, sender_id) WHERE is_current;
CREATE INDEX conversations_recent ON conversations (updated_at);

-- Apart from messages, so that deleting a conversation cannot make a redelivery run again.
CREATE TABLE seen (
    account TEXT NOT NULL,
    message_id TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (account, message_id)
) WITHOUT ROWID;

-- kind: prompt, command or declined. A command is not handled until its reply is in the outbox.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    message_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    handled INTEGER NOT NULL,
    envelope TEXT NOT NULL,
    received_at REAL NOT NULL
);
CREATE INDEX messages_conversation ON messages (conversation_id);
CREATE INDEX messages_without_turn ON messages (conversation_id, received_at) WHERE kind != 'prompt';
CREATE INDEX messages_platform_id ON messages (message_id);
CREATE INDEX messages_unhandled ON messages (id) WHERE NOT handled;

-- position is the index in Envelope.attachments. With neither path nor problem, the download is still to come.
CREATE TABLE attachments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    position INTEGER NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    path TEXT,
    mime_type TEXT NOT NULL DEFAULT '',
    size INTEGER NOT NULL DEFAULT 0,
    width INTEGER NOT NULL DEFAULT 0,
    height INTEGER NOT NULL DEFAULT 0,
    problem TEXT,
    settled_at REAL
);
CREATE INDEX attachments_message ON attachments (message, position);
CREATE INDEX attachments_unfetched ON attachments (message) WHERE settled_at IS NULL;

-- asked_by is the message that the answer replies to. Waiting turns run in order of rank.
-- outcome says why a turn ended as it did. handle lets a back end find a running turn again.
CREATE TABLE turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    asked_by INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    outcome TEXT NOT NULL DEFAULT '',
    handle TEXT,
    queued_at REAL NOT NULL,
    sent_at REAL,
    ended_at REAL,
    answer TEXT NOT NULL DEFAULT ''
);
CREATE INDEX turns_conversation ON turns (conversation_id);
CREATE INDEX turns_ended ON turns (conversation_id, queued_at) WHERE ended_at IS NOT NULL;
CREATE INDEX turns_open ON turns (conversation_id) WHERE ended_at IS NULL;

-- The references of turns that were merged into another, for trace.
CREATE TABLE merged_turns (
    id INTEGER PRIMARY KEY,
    turn_id INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE
);
CREATE INDEX merged_turns_turn ON merged_turns (turn_id);

-- A merge gives a turn several messages; a retry gives a message several turns.
CREATE TABLE turn_messages (
    turn_id INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    position INTEGER NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (turn_id, position)
) WITHOUT ROWID;
CREATE INDEX turn_messages_message ON turn_messages (message);

-- What happened within a turn; data is JSON.
--   tool {title, status}    ask {title, detail, outcome, by, choice}    wait {reason, seconds}
--   picture {number, outcome}, outcome being "sent", "fitted" or a problem
CREATE TABLE steps (
    id INTEGER PRIMARY KEY,
    turn_id INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX steps_turn ON steps (turn_id);

-- state: pending, sent or undeliverable. queue is the chat, or the person in a DM that we open.
-- reply is a Reply as JSON, without its file's path. message is the command that it answers, if any.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    queue TEXT NOT NULL,
    conversation_id INTEGER REFERENCES conversations ON DELETE CASCADE,
    turn_id INTEGER,
    message INTEGER,
    reply TEXT NOT NULL,
    path TEXT,
    state TEXT NOT NULL DEFAULT 'pending',
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT NOT NULL DEFAULT '',
    receipt TEXT NOT NULL DEFAULT '',
    created_at REAL NOT NULL,
    settled_at REAL
);
CREATE INDEX outbox_conversation ON outbox (conversation_id, turn_id);
CREATE INDEX outbox_unsent ON outbox (state, channel) WHERE state != 'sent';
CREATE INDEX outbox_sent ON outbox (channel, queue, settled_at) WHERE state = 'sent';
CREATE INDEX outbox_receipt ON outbox (receipt) WHERE receipt != '';

-- The words and answer of each ended turn, by turn id.
CREATE VIRTUAL TABLE turn_search USING fts5(text, content = '');

-- kind: user or group.
CREATE TABLE pairings (
    channel TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    label TEXT NOT NULL,
    code TEXT NOT NULL,
    requested_at REAL NOT NULL,
    approved_at REAL,
    PRIMARY KEY (channel, kind, subject)
) WITHOUT ROWID;

-- The latest messages that were not admitted, for trace. They hold nothing that was written.
CREATE TABLE refusals (
    id INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    message_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    at REAL NOT NULL
);

CREATE TABLE daily_use (
    channel TEXT NOT NULL,
    sender_id TEXT NOT NULL,
    day TEXT NOT NULL,
    messages INTEGER NOT NULL,
    PRIMARY KEY (channel, sender_id)
) WITHOUT ROWID;

CREATE TABLE notes (
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (scope, key)
) WITHOUT ROWID;
