"""Simulated annealing with moves and swaps, for objectives over pairs, under any rules and with k fixed or open."""
