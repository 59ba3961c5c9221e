"""The way of one job through the toolchain. Start at `execute`."""
