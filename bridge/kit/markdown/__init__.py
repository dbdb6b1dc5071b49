"""Fits an agent's markdown to what a chat can show and carry, without I/O."""
