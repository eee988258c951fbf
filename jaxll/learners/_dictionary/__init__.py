"""Learners for linear tasks, whose representations form a continuum."""
