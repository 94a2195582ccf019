"""The same programs on a Dask frame: workers coarsen, one process solves the blocks, workers refine and verify."""
