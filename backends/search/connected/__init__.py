"""The search for connected clusters: simulated annealing on their borders, with the general kernels to price each move."""
