"""Holds the settings of one API process."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

from oprig import settings
from oprig.job.limits import Limits


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    workers: int
    host: str = settings.HOST.default
    port: int = settings.PORT.default
    limits: Limits = field(default_factory=Limits)
    database: str | None = field(default=None, repr=False)
    redis: str | None = field(default=None, repr=False)
    keep_days: float | None = None
    memory_limit_mib: int | None = None
    lease_s: float = settings.LEASE_S.default
    no_runner_s: float = settings.NO_RUNNER_S.default
    stall_s: float = settings.STALL_S.default
