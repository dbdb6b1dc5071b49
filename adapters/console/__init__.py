"""The web console: pages and a JSON API over the conversations of every channel."""
