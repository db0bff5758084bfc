"""The commands behind the scripts in tools/."""
