"""A warm process is replaced for the memory that it needs, and not for its garbage."""

import gc

import psutil

from oprig_workers.toolchains.child.loop import stays_above

BLOCK = 200 * 2**20


def test_only_memory_in_use_counts():
    # This frees what earlier tests have left, which would hide the block.
    assert stays_above(0)
    limit = psutil.Process().memory_info().rss + BLOCK // 2
    cycle = [b"x" * BLOCK]
    cycle.append(cycle)
    assert stays_above(limit)
    gc.disable()
    try:
        del cycle
        assert psutil.Process().memory_info().rss > limit
        assert not stays_above(limit)
    finally:
        gc.enable()
