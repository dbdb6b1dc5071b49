"""The `init` command, which writes a first config."""
