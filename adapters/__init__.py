"""Chat platforms, found by the core through entry points."""
