"""What schedules, hooks and `dingbridge ask` share: starting a turn that no chat message asked for."""
