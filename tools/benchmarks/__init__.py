"""Measures how fast oprig is, a module for each part of it."""
