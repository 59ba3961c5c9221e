"""A lab of real processes on loopback, for tests, the chaos run and the service benchmark."""
