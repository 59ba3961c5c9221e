"""Defines what passes between a worker's supervisor and its toolchain's process."""
