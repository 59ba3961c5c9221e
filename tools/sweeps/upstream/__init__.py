"""Runs ExecuTorch's U55 and U85 op tests through `pytest --oprig`, and tabulates them."""
