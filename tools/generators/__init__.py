"""Rewrites the tables that oprig takes from PyTorch and Vela."""
