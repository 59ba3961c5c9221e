"""Reserves ports for an FVP's terminals. Left alone, every FVP would start looking at 5000."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_LOOPBACK = "127.0.0.1"


@contextmanager
def reserved(count: int) -> Iterator[list[int]]:
    """Gives free TCP ports that no other run on this machine gets until the block ends.

    A TCP port cannot be held for another process. The UDP port of the same number can, so that is
    the lock, and the kernel frees it however this process ends.
    """
    with ExitStack() as locks:
        ports: list[int] = []
        while len(ports) < count:
            lock = locks.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            lock.bind((_LOOPBACK, 0))
            with socket.socket() as trial, suppress(OSError):
                trial.bind(lock.getsockname())
                ports.append(lock.getsockname()[1])
        yield ports
