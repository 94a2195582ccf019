"""The normal form as clauses: for the SAT backend, and for export as DIMACS."""

from knowclust.compiler.cnf.export import Cnf, encode

__all__ = ["Cnf", "encode"]
