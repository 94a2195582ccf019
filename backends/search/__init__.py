"""The general local search, which takes any mix of terms. docs/search.md defines its words; start at `solve`."""
