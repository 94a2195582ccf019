"""Exact Euclidean geometry on many points: range queries, nearest neighbours and spanning trees."""
