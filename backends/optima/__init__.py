"""Proved optima."""
