"""Estimates how long a program takes on its board, and says why."""
