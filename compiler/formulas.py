"""Superseded by `model.formulas`."""

from knowclust.compiler.model.formulas import ALL, ANY, HARD, Formulas

__all__ = ["ALL", "ANY", "HARD", "Formulas"]
