"""Describes compiled programs, whatever their format, and calls their delegates."""
