"""The `kc` command: a thin client of the library."""
