"""Turns the robot callbacks of DingTalk into envelopes, without I/O."""

from adapters.dingtalk.parsing.callback import Malformed, QuotaExhausted, parse_callback
from adapters.dingtalk.parsing.mentions import robot_name_in

__all__ = ["Malformed", "QuotaExhausted", "parse_callback", "robot_name_in"]
