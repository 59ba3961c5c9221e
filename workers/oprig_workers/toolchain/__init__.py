"""The child process in which the toolchain runs."""
