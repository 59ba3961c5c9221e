"""Runs Corstone firmware, with QEMU as the Cortex-M55 and our simulator as the Ethos-U.

Start reading in `emulation.py`. Nothing is imported here, as `--version` and a search for QEMU
should not wait for numpy.
"""
