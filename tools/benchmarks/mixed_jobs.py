"""Small jobs of many kinds, for the benchmark and for the test of the shortcuts."""

from typing import Any

Fields = dict[str, Any]


def _x(*shape: int) -> Fields:
    return {"shape": list(shape), "uniform": [-1, 1]}


def _weight(*shape: int) -> Fields:
    return {"shape": list(shape), "normal": [0, 0.2], "constant": True}


def _op(name: str, *inputs: Any) -> Fields:
    return {"op": name, "inputs": list(inputs)}


def _chain(inputs: list[Any], *steps: tuple[Any, ...]) -> Fields:
    """Each step is named by its position, as in `$s0`."""
    graph = [{"name": f"s{n}", "op": op, "args": args} for n, (op, *args) in enumerate(steps)]
    return {"graph": graph, "inputs": inputs}


IMAGE = _x(1, 4, 8, 8)
SUBJECTS = {
    "cosh": _op("cosh", _x(10, 10)),
    "sigmoid": _op("sigmoid", _x(2, 3, 5)),
    "abs": _op("abs", _x(20)),
    "add": _op("add", _x(2, 8), _x(1, 8)),
    "mul": _op("mul", _x(4, 4), _x(4, 4)),
    "clamp": _op("clamp", _x(3, 7), -0.5, 0.5),
    "conv2d": _op("conv2d", IMAGE, _weight(8, 4, 3, 3), _weight(8)),
    "linear": _op("linear", _x(2, 16), _weight(8, 16), _weight(8)),
    "avg_pool2d": _op("avg_pool2d", IMAGE, [2, 2]),
    "max_pool2d": _op("max_pool2d", IMAGE, [2, 2], [2, 2]),
    "mean": _op("mean.dim", IMAGE, [2, 3], True),
    "cat": _op("cat", [_x(2, 3), _x(2, 5)], 1),
    "permute": _op("permute", _x(2, 3, 4), [0, 2, 1]),
    "split": _op("split", _x(4, 6), 2, 1),
    "residual": _chain(
        [IMAGE, _weight(4, 4, 3, 3)],
        ("conv2d", "$0", "$1", None, [1, 1], [1, 1]),
        ("relu", "$s0"),
        ("add", "$s1", "$0"),
    ),
    "head": _chain([IMAGE, _weight(5, 256)], ("flatten", "$0", 1), ("linear", "$s0", "$1")),
}
TARGETS = ("TOSA-1.0+FP", "TOSA-1.0+INT", "ethos-u55", "ethos-u85")


def mixed_jobs(seed: int = 0) -> list[Fields]:
    return [
        subject | {"name": name, "target": target, "seed": seed}
        for name, subject in SUBJECTS.items()
        for target in TARGETS
    ]
