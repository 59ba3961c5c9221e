"""Reads the targets that a run fans its tests over."""

import pytest


def targets_of(config: pytest.Config) -> list[str]:
    """Keeps each target as it was typed, and only once however many ways it was spelt."""
    from oprig.job.targets import read_target

    given = config.getoption("oprig_target")
    setting = "--oprig-target" if given else "oprig_targets"
    words = " ".join(given or config.getini("oprig_targets")).replace(",", " ").split()
    targets: dict[str, str] = {}
    for word in words:
        try:
            targets.setdefault(read_target(word).name, word)
        except ValueError as error:
            raise pytest.UsageError(f"{setting}: {error}") from None
    if not targets:
        # pytest would skip a test that has no parameters, and the run would look green.
        raise pytest.UsageError(f"{setting} names no target")
    return list(targets.values())
