"""The oprig service: the HTTP API, the store, and the queue."""
