"""`dingbridge init`, which writes a first config."""
