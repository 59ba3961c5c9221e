"""Each family of operations has a module here."""
