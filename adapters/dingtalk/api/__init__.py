"""Calling DingTalk over HTTP."""
