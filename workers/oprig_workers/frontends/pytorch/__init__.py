"""Builds a job as a PyTorch model, compiles it with ExecuTorch, and computes its references."""
