"""`dingbridge demo`: the real bridge, between the simulator and an agent."""
