"""Compiled programs, whatever their format, and the calls of their delegates."""
