"""Environments with linear losses, and supervised data."""
