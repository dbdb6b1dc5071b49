"""The WebSockets over which DingTalk sends messages."""
