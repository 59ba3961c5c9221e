"""Reads and checks what a user asks for: jobs, runs and their tensors. It needs no torch."""
