"""The command line: one file per mode, and the only code that knows Hydra."""
