"""ExecuTorch's programs: read, and executed an instruction at a time."""
