"""The training loops' steps on a CPU, as compiled calls. Torch is the reference for each."""
