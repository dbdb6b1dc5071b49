"""WeCom: an intelligent robot over its long connection."""
