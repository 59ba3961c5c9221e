"""Graphs for a hunt, drawn from the schemas of ops, and how much of the back end they reach."""
