"""The general local search, which takes any mix of terms. docs/search.md is its map, and `solve` its way in."""
