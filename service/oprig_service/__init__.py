"""The oprig service serves the HTTP API, stores jobs, and keeps their queue."""
