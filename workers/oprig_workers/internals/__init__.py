"""The one corner that knows the private names of ExecuTorch and Vela."""
