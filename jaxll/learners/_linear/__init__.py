"""Learners for linear losses, on a ball or without constraints."""
