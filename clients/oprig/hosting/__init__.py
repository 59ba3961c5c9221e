"""Holds what the service and its workers both need of the machine that they run on."""
