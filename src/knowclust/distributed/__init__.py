"""The same programs on a Dask frame: workers coarsen, one process solves the nodes, workers refine and verify."""
