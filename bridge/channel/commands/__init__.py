"""The chat commands, which skip the queue. `table` explains how to add one."""
