"""How one API process is set up."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

from oprig.job.limits import Limits

DATA_DIR = "oprig-data"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    workers: int
    host: str = "127.0.0.1"
    port: int = 8000
    limits: Limits = field(default_factory=Limits)
    database: str | None = field(default=None, repr=False)
    redis: str | None = field(default=None, repr=False)
    keep_days: float | None = None
    memory_limit_mib: int | None = None
    """For a job on a local worker. By default, what the machine has room for."""
    lease_s: float = 15
    """How long a worker may be silent. It calls every second."""
    no_runner_s: float = 60
    """How long a job waits for a runner that no live worker offers."""
    stall_s: float = 60
    """How long the queue may stand still before it counts as stalled."""
