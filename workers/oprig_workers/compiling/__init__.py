"""From a PyTorch module to a `.pte`."""
