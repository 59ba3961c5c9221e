"""Where a failure begins, found by compiling and running parts of the job."""
