"""Defines the HTTP routes."""
