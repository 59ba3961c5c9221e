"""Searches for the fastest settings with which a model passes its gates."""
