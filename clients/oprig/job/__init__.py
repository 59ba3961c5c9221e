"""What a user asks for: jobs, runs and their tensors, read and checked without torch."""
