"""Reads a `.tflite`, compiles it with Vela, and runs its kernels. None of it needs PyTorch."""
