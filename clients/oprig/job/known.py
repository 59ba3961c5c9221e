"""Every working runner passes this self-test job. `oprig doctor --run` and workers try it."""

from typing import Any

# A difference shows swapped inputs, and uneven sides show a wrong order of dimensions. Every target
# delegates it, and the plain Corstone firmware has all the kernels that it needs.
KNOWN_JOB: dict[str, Any] = {
    "op": "sub.Tensor",
    "inputs": [
        {"shape": [1, 2, 3, 4], "uniform": [0, 2]},
        {"shape": [1, 2, 3, 4], "uniform": [-1, 1]},
    ],
    "timeout_s": 300,
}
