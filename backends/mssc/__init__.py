"""Exact methods for minimum sum-of-squares clustering (MSSC) that need no outside solver."""
