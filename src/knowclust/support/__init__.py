"""The bottom layer: arrays, geometry, graphs, kernels, budgets and threads. It knows nothing of rules."""
