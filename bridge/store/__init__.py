"""The stored state. No other package holds SQL, and only the `sqlite*` modules hold SQL that PostgreSQL refuses."""
