"""The networks as compiled vector code, forward and backward, for x86 and ARM."""
