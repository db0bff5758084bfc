"""The browser page: its files, its routes, and the pictures of live rooms."""
