"""Settings: their schema, and how they are read and composed. Only this package knows Hydra."""
