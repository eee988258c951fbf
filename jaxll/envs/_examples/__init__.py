"""Heads on labelled rows: what `envs.Examples` and the estimators share."""
