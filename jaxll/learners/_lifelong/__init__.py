"""Lifelong learners: a meta level over representations, above within-task learners."""
