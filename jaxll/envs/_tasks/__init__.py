"""Environments made for lifelong learners."""
