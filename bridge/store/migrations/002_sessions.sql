-- is_suspect marks a picture that was in a prompt on which the agent died or failed. It is never sent again unasked.
ALTER TABLE attachments ADD COLUMN is_suspect INTEGER NOT NULL DEFAULT 0;
UPDATE attachments SET is_suspect = 1 WHERE message IN (
    SELECT message FROM turn_messages JOIN turns ON turns.id = turn_id WHERE outcome IN ('crashed', 'rejected', 'timeout')
);

-- is_preparing is set while a turn from an earlier process has its prompt built. Found set, the turn ended that process.
ALTER TABLE turns ADD COLUMN is_preparing INTEGER NOT NULL DEFAULT 0;

-- The index is filled again after this script, because words on either side of a picture are now indexed apart.
INSERT INTO turn_search (turn_search) VALUES ('delete-all');

-- Why a message was declined. Like a command, it is not handled until its notice is in the outbox.
ALTER TABLE messages ADD COLUMN declined TEXT NOT NULL DEFAULT '';

-- A session is an agent's memory of a conversation. The latest one for each agent is the one in use.
-- agents_id is the agent's own id for it, unique within the process that process_key names.
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    agent TEXT NOT NULL,
    process_key TEXT NOT NULL DEFAULT '',
    agents_id TEXT NOT NULL,
    folder TEXT,
    is_briefed INTEGER NOT NULL,
    picture_bytes INTEGER NOT NULL,
    picture_blocks INTEGER NOT NULL,
    zoom_bytes INTEGER NOT NULL DEFAULT 0,
    zoom_blocks INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL
);
CREATE INDEX sessions_conversation ON sessions (conversation_id);
CREATE INDEX sessions_agents_id ON sessions (agents_id);
INSERT INTO sessions (conversation_id, agent, agents_id, folder, is_briefed, picture_bytes, created_at, picture_blocks)
SELECT id, agent, session_id, workspace, briefed, picture_bytes, created_at, (
    SELECT count(*) FROM messages m JOIN attachments a ON a.message = m.id WHERE m.conversation_id = c.id AND a.width > 0
) FROM conversations c WHERE session_id IS NOT NULL;
ALTER TABLE conversations DROP COLUMN agent;
ALTER TABLE conversations DROP COLUMN session_id;
ALTER TABLE conversations DROP COLUMN workspace;
ALTER TABLE conversations DROP COLUMN briefed;
ALTER TABLE conversations DROP COLUMN picture_bytes;

-- session_id is set when the turn is sent. Format 1 knew it only for running turns. origin says who began the turn.
ALTER TABLE turns ADD COLUMN session_id INTEGER;
ALTER TABLE turns ADD COLUMN origin TEXT NOT NULL DEFAULT 'person';
UPDATE turns SET session_id = (SELECT id FROM sessions WHERE sessions.conversation_id = turns.conversation_id)
WHERE state = 'running';

-- What people have chosen with /agent, /model and /plan. models is JSON: a model's id by the agent's name.
ALTER TABLE conversations ADD COLUMN chosen_agent TEXT NOT NULL DEFAULT '';
ALTER TABLE conversations ADD COLUMN models TEXT NOT NULL DEFAULT '{}';
ALTER TABLE conversations ADD COLUMN is_planning INTEGER NOT NULL DEFAULT 0;
CREATE INDEX conversations_of_owner ON conversations (channel, chat_id, sender_id, updated_at);

-- The agent that the turn was sent to. Empty in turns from format 1, which go to the conversation's.
ALTER TABLE turns ADD COLUMN agent TEXT NOT NULL DEFAULT '';

-- Whether its conversation was in plan mode when it was queued.
ALTER TABLE turns ADD COLUMN plans INTEGER NOT NULL DEFAULT 0;

-- Commands that a person has approved, and is not asked about again in that conversation.
CREATE TABLE approved_commands (
    conversation_id INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    agent TEXT NOT NULL,
    person TEXT NOT NULL,
    command TEXT NOT NULL,
    PRIMARY KEY (conversation_id, agent, person, command)
);

-- day is the local date. Format 1 knew no tokens and no costs.
CREATE TABLE usage (
    day TEXT NOT NULL,
    channel TEXT NOT NULL,
    person TEXT NOT NULL,
    agent TEXT NOT NULL,
    currency TEXT NOT NULL,
    name TEXT NOT NULL,
    turns INTEGER NOT NULL,
    pictures INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    PRIMARY KEY (day, channel, person, agent, currency)
) WITHOUT ROWID;
INSERT INTO usage
SELECT date(t.ended_at, 'unixepoch', 'localtime'), c.channel, json_extract(m.envelope, '$.sender.id'), coalesce(s.agent, ''), '',
    max(coalesce(json_extract(m.envelope, '$.sender.name'), '')), count(*),
    sum((SELECT count(*) FROM steps WHERE turn_id = t.id AND json_extract(data, '$.outcome') IN ('sent', 'fitted'))), 0, 0, 0
FROM turns t JOIN conversations c ON c.id = t.conversation_id JOIN messages m ON m.id = t.asked_by
LEFT JOIN sessions s ON s.conversation_id = c.id
WHERE t.sent_at IS NOT NULL AND t.ended_at IS NOT NULL GROUP BY 1, 2, 3, 4;

-- timing is "once", "every" with its seconds, or "cron" with its expression. made_by is the command that made it, if any.
-- last_run is the message id of its latest run, until that has been counted in failures.
CREATE TABLE schedules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    chat_id TEXT NOT NULL,
    is_group INTEGER NOT NULL,
    chat_title TEXT NOT NULL,
    owner_id TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    in_organisation INTEGER NOT NULL,
    agent TEXT NOT NULL,
    timing TEXT NOT NULL,
    text TEXT NOT NULL,
    next_at REAL NOT NULL,
    last_run TEXT NOT NULL DEFAULT '',
    failures INTEGER NOT NULL DEFAULT 0,
    is_paused INTEGER NOT NULL DEFAULT 0,
    made_by INTEGER UNIQUE
);

-- The calls that each hook has taken in the last day, for its limits.
CREATE TABLE hook_calls (
    hook TEXT NOT NULL,
    message_id TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (hook, message_id)
) WITHOUT ROWID;

-- For finding a person's DM and name when a turn starts by itself.
CREATE INDEX conversations_of_person ON conversations (channel, sender_id, updated_at);

-- For the console's list of failures, and its search by the names of files that an agent sent.
CREATE INDEX turns_failed ON turns (id) WHERE state IN ('failed', 'interrupted');
CREATE INDEX outbox_files ON outbox (id) WHERE path IS NOT NULL;
