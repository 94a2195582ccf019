"""Clustering with a person in the loop: questions about pairs, and requests to split and merge."""
