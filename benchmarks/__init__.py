"""Timed comparisons. `python -m benchmarks --help` lists them."""
