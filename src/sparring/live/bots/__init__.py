"""The bot service: it puts bots in other people's rooms, on request."""
