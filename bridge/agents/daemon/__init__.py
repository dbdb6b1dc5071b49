"""The back end for Qwen Code's daemon, `qwen serve`."""
