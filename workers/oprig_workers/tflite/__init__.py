"""TFLite's format, its kernels, and Vela as its compiler. None of it needs PyTorch."""
