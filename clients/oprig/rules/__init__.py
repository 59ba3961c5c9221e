"""Decides verdicts, tolerances, routing and changes against a baseline, with pure functions."""
