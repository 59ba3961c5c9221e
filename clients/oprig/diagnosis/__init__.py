"""From a failing job to its cause: shrinking it, and a script that reproduces it."""
