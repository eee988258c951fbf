"""Share the seeds of a study among processes: shards, hosts and their cards."""
