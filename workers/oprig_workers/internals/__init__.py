"""Only this package knows the private names of ExecuTorch and Vela."""
