"""The stored state. No other package holds SQL. What only one database takes is in `sqlite*` or in `postgres/`."""
