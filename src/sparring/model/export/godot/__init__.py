"""A bot for a Godot game: as plain GDScript, and as the ONNX file of the stock plug-in."""
