"""Running as one of several nodes on PostgreSQL. Only `alone` may be imported without its driver."""
