"""Attachment files on disk: naming, checking, fitting and sharing them."""
