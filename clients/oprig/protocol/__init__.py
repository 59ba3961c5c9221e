"""What the service, its workers and its clients tell each other."""
