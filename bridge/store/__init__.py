"""The SQLite state. No other package holds SQL."""
