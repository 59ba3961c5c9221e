"""oprig's workers: take a job, isolate it, compile, run, judge, and report."""
