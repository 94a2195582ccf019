"""How hard it is to decide whether a program's hard rules can be met."""

from knowclust.compiler.complexity.families import Complexity, Family
from knowclust.compiler.complexity.recognise import classify

__all__ = ["Complexity", "Family", "classify"]
