"""Vela, whichever front end calls it."""
