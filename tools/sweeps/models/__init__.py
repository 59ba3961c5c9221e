"""Whole models at the default tolerance: the right ones pass, and planted faults are caught."""
