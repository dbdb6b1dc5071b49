"""The agent back ends."""
