"""Takes one job through its stages. Start reading at `execute`."""
