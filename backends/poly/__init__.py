"""A polynomial algorithm, which builds a witness, for each family that the classifier calls P."""

from knowclust.backends.poly.dispatch import decide

__all__ = ["decide"]
