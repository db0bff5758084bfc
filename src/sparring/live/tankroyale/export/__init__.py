"""A bot directory, in plain Python on the official Bot API."""
