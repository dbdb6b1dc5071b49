"""The WebSockets over which a platform sends messages."""
