"""The toolchain runs in this child process."""
