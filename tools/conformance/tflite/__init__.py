"""Holds Vela and the Ethos-U simulator against TFLite Micro, one operator at a time."""
