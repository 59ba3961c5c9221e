"""Works out how many workers fit in a machine's memory, and how large a job may then grow."""

import os
from contextlib import suppress
from pathlib import Path

from oprig.client.local import usable_cores
from oprig.job.limits import MIB

IDLE_TOOLCHAIN_MIB = 1100
"""A toolchain's process that is larger than this after a job is replaced."""
SUPERVISOR_MIB = 100
# For the service and the system.
SPARED_MIB = 600
MIB_FOR_A_WORKER = 2048
MOST_FOR_A_JOB_MIB = 8192
MOST_WARM = 3
# By controller, as /proc/self/cgroup names it: version 2 has no name.
CGROUP_LIMITS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def usable_mib(root: Path = Path("/")) -> int:
    """Returns the machine's memory, or less if a cgroup of this process has a limit."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    own = root / "proc/self/cgroup"
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in CGROUP_LIMITS:
            mount, name = CGROUP_LIMITS[controller]
            inner = Path(group.lstrip("/"))
            for level in (inner, *inner.parents):
                # A container sees only some levels, and one without a limit reads `max`.
                with suppress(OSError, ValueError):
                    sizes.append(int((root / "sys/fs/cgroup" / mount / level / name).read_text()))
    return min(sizes) // MIB


def usual_workers(memory_mib: int) -> int:
    return max(1, min(usable_cores(), memory_mib // MIB_FOR_A_WORKER))


def usual_warm(memory_mib: int) -> int:
    """Each worker keeps as many toolchains loaded as take nothing from the room for a job."""
    workers = usual_workers(memory_mib)
    free = memory_mib - SPARED_MIB - MOST_FOR_A_JOB_MIB - workers * SUPERVISOR_MIB
    return max(1, min((free // IDLE_TOOLCHAIN_MIB + 1) // workers, MOST_WARM))


def job_limit_mib(memory_mib: int, workers: int) -> int:
    """A job gets all that other workers' idle toolchains leave. An equal share would waste most."""
    others = max(workers - 1, 0) * IDLE_TOOLCHAIN_MIB + workers * SUPERVISOR_MIB
    least = min(MIB_FOR_A_WORKER, memory_mib) * 3 // 4
    return min(max(memory_mib - SPARED_MIB - others, least), MOST_FOR_A_JOB_MIB)
