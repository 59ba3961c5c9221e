"""Turns arrays into findings, with pure functions. `docs/judge.md` has the rules."""
