"""The toolchains that the owner of a machine has added, and how a process starts in one."""
