"""Attachments, from the network to durable files."""
