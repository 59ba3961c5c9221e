"""Talks to a service, and can start a private one."""
