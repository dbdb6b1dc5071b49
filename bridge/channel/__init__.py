"""ChannelBase and the behaviour that every channel shares."""
