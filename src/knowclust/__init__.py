"""Constrained clustering from rules."""
