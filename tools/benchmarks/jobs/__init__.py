"""oprig beside ExecuTorch's own test pipelines, on the same jobs."""
