"""Keep finished blocks in a folder, and find those that a study can use."""
