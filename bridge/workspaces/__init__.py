"""Private checkouts, private homes, and the sandbox that an agent runs in."""
