"""Hold results as a table of cells. Resuming, loading and merging all fill one from parts."""
