"""A runner executes a program: it takes the program and inputs, and gives outputs."""
