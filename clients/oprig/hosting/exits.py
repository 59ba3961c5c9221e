"""Says in words how a process ended."""

import signal

SIGNALS = {number.value: number.name for number in signal.Signals}


def describe_exit(status: int) -> str:
    """Takes a return code as `subprocess` gives it."""
    if status < 0:
        return f"was killed by {SIGNALS.get(-status, f'signal {-status}')}"
    return f"exited with status {status}"
