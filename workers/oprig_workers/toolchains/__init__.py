"""Adds, starts and supervises toolchains. Each runs jobs in a child process of its own."""
