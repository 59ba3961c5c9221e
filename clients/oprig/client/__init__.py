"""Talking to a service: the clients, `oprig.check`, and a private service of one's own."""
