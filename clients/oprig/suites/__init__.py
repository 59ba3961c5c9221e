"""Reads suite files, and the arrays and models that they name."""
