"""Resolves the names in a syntax tree against a table, a whole loop at a time."""
