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
