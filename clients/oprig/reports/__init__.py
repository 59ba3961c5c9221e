"""Results for people and for CI systems to read."""
