"""Admitting and recording a message, and the commands that skip the queue."""
