"""Everything that is said to a chat."""
