"""DingTalk's part of `dingbridge init`."""
