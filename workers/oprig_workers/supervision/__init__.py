"""The part of a worker that outlives any job. It never loads the toolchain."""
