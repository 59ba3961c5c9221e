"""Each module here is one shortcut, and is loaded only where that was proven."""
