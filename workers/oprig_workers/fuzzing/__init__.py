"""Draws a hunt's graphs from the schemas of ops, and measures their coverage of the back end."""
