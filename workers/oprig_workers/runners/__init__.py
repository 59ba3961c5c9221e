"""What executes a program: each runner takes a program and inputs, and gives outputs."""
