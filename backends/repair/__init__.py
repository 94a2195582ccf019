"""Changing a clustering so that it meets the hard rules, by moving the fewest rows."""

from knowclust.backends.repair.api import repair

__all__ = ["repair"]
