"""What the agent is sent."""
