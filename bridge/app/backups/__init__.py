"""Saving the state in one archive, and putting it back."""
