"""An embedded server, which plays by the simulator's rules."""
