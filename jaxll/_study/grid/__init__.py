"""Turn the arguments of `run` into cells, each a learner, an environment and a plan."""
