"""How a process ended, in words."""

import signal

SIGNALS = {number.value: number.name for number in signal.Signals}


def describe_exit(status: int) -> str:
    """Take a return code as `subprocess` gives it."""
    if status < 0:
        return f"was killed by {SIGNALS.get(-status, f'signal {-status}')}"
    return f"exited with status {status}"
