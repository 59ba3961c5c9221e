"""Drives the compiler of each family of targets, which is a row of `oprig.job.targets.BACKENDS`."""
