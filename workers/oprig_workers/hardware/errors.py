"""These errors say why a board gave no answer, typed by what to do next."""


class BoardError(Exception):
    """The board or its line is at fault. A reset may help."""


class SessionLost(BoardError):
    """The board has restarted, or another worker has taken it over."""


class InUse(Exception):
    """A worker of another user or machine has the board."""


class OutOfTime(Exception):
    """The caller's deadline has passed."""


class NpuError(Exception):
    """The NPU or its driver has rejected a command stream, or does not finish it."""
