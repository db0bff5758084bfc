"""Games that have the Godot RL Agents plug-in."""
