"""A worker takes a job from the service, then compiles, runs and judges it in a child process."""
