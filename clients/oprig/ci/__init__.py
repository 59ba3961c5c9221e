"""What a CI system wants from a run: labels, reports, and a comparison with a baseline."""
