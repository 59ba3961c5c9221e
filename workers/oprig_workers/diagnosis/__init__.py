"""Finds where a failure begins, by compiling and running parts of the job."""
