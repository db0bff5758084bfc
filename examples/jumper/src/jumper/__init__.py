"""A platformer for one."""
