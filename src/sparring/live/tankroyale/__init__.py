"""Tank Royale's wire: one WebSocket to each bot, observer and controller, paced by turns."""
