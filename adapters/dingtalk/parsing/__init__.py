"""Turns the robot callbacks of DingTalk into envelopes, without I/O."""

from adapters.dingtalk.parsing.callback import Malformed, QuotaExhausted, parse_callback

__all__ = ["Malformed", "QuotaExhausted", "parse_callback"]
