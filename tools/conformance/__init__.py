"""Checks the simulators against Arm's reference model on the graphs of ExecuTorch's op tests."""
