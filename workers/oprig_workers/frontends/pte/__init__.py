"""Reads ExecuTorch's programs, and executes them one instruction at a time."""
