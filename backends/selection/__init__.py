"""Models in which a clustering need not use every cluster of a source, or place every row.

`subproblems` fixes that choice, `relaxation` bounds and suggests it, and `flow` solves the assignment problems among them.
"""
