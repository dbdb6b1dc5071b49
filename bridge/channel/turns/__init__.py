"""The queue of each conversation, and the running of its turns."""
