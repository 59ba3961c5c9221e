"""Defines what the service, its workers and its clients tell each other."""
