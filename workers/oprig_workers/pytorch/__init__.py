"""A job as a PyTorch model, and the references that come from it."""
