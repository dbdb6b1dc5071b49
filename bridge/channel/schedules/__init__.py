"""Turns that run later or regularly."""
