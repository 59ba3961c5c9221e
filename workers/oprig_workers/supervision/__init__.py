"""The supervisor outlives any job, and talks to the service. It never loads the toolchain."""
