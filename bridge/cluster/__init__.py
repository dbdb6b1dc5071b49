"""Running as one of several nodes on PostgreSQL. Only `sharing` may be imported without its driver."""
