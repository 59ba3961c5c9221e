"""Pure decisions: verdicts, tolerances, routing, and what changed against a baseline."""
