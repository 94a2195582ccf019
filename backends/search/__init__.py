"""The general local search, which takes any mix of terms. docs/internals.md defines its words; start at `solve`."""
