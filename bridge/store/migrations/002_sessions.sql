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
    created_at REAL NOT NULL
);
CREATE INDEX sessions_conversation ON sessions (conversation_id);
INSERT INTO sessions (conversation_id, agent, agents_id, folder, is_briefed, picture_bytes, created_at)
SELECT id, agent, session_id, workspace, briefed, picture_bytes, created_at FROM conversations WHERE session_id IS NOT NULL;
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
