"""What executes a program: each runner takes a `.pte` and inputs, and gives outputs."""
