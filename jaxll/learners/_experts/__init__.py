"""Learners over experts with full feedback."""
