"""Feishu and Lark, as a custom app on the long connection."""
