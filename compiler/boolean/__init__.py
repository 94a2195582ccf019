"""Pseudo-Boolean formulas, which know nothing of clusterings, and their translation to clauses."""
