"""Searches a target for miscompiles with generated graphs."""
