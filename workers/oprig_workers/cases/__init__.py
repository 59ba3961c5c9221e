"""A job's tensors, made real as numpy arrays."""
