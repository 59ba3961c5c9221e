"""Shrinks a failing job, and writes a script that reproduces it."""
