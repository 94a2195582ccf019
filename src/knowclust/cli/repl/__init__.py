"""`kc repl`: a thin client of the library."""
