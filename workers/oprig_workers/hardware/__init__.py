"""Talks to boards that run our agent, whose C source is in `agent/`. Start reading in `link.py`."""
