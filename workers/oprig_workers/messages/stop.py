"""Any part of a worker ends a job early by raising `Stop`."""

from oprig.protocol.findings import Cause, Finding


class Stop(Exception):
    """Ends a job with this finding."""

    def __init__(self, cause: Cause, message: str, *, kind: str | None = None) -> None:
        super().__init__(message)
        self.finding = Finding(cause, message, kind)
