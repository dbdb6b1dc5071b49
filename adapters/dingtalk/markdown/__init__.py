"""Fits an agent's markdown to what DingTalk can show and carry, without I/O."""

from adapters.dingtalk.markdown.rendering import render, title_of
from adapters.dingtalk.markdown.splitting import split

__all__ = ["render", "split", "title_of"]
