"""Turns a job's tensors into numpy arrays."""
