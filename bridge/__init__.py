"""The core of dingbridge. It knows no chat platform."""
