"""Learners with adaptive regret bounds, over experts and for supervised data."""
