"""`dingbridge demo`: the real bridge, between a simulated chat and an agent."""
