"""What an agent asks of people during a turn."""
