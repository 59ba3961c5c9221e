"""Searching a target for miscompiles with generated graphs."""
