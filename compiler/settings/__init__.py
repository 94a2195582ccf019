"""A program's settings: sorted out of its statements, and applied to its table."""
