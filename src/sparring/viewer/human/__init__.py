"""A person in a seat: what they see, and what their keys, mouse and gamepad do."""
