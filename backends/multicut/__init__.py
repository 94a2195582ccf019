"""Correlation clustering, or minimum-cost multicut: the least cost of soft links, with k free."""
