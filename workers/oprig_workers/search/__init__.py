"""Tries a changed job, to find advice on quantizing or a workaround for a fault."""
