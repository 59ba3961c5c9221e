"""A module for each family of operations."""
