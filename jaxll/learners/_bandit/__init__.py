"""Learners that see only the loss of the expert drawn."""
