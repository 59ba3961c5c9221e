"""Pure functions from what happened to findings."""
