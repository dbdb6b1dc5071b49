"""The channel for messages that are written in a browser or sent through the HTTP API."""
