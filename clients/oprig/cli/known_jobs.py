"""The job that `oprig doctor --run` puts through each runner."""

from typing import Any

from oprig.records import RunnerStatus

TIMEOUT_S = 300
# A difference shows swapped inputs, and uneven sides show a wrong order of dimensions. Every target
# delegates it, and the plain Corstone firmware has all the kernels that it needs.
SUBJECT = {
    "op": "sub.Tensor",
    "inputs": [
        {"shape": [1, 2, 3, 4], "uniform": [0, 2]},
        {"shape": [1, 2, 3, 4], "uniform": [-1, 1]},
    ],
}


def known_job(target: str, runner: RunnerStatus) -> dict[str, Any]:
    return SUBJECT | {
        "name": f"doctor/{target}/{runner.name}",
        "target": target,
        "runner": runner.name,
        "cross_check": target.startswith("ethos-u") and runner.executes == "firmware",
        "timeout_s": TIMEOUT_S,
    }
