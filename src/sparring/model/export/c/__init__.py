"""A whole bot as a library with a C header: the game's rules, the network and the sampling."""
