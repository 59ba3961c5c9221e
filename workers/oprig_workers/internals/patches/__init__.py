"""The shortcuts themselves. Each module is loaded only where its shortcut was proven."""
