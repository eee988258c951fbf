"""Cut cells into compiled blocks, and run those on the cores and devices of one host."""
