"""What passes between a worker's supervisor and its toolchain."""
