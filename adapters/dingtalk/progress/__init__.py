"""Shows that a turn is under way: a reaction on the message, and cards."""
