"""Long runs that put oprig through many cases, and tabulate what came of each."""
