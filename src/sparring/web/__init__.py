"""The site, for every game. A protocol's lobby plugs in, with its own routes and scripts."""
