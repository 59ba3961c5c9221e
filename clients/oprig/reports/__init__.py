"""Puts results into words and files, for people and for CI systems."""
