"""The embedded server: Sparring's own rules, in real time, behind the game's wire protocol."""
