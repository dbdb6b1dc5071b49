"""The browser console: transcripts, and a channel of its own."""
