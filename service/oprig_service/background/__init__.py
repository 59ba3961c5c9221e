"""The service repeats these tasks in the background."""
