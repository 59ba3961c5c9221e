"""Holds the estimates of speed against Vela, against hardware and against the emulator."""
