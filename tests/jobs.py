"""Short ways to write jobs."""

COSH = {
    "op": "cosh",
    "inputs": [{"shape": [10, 10], "uniform": [-0.5, 0.5]}],
    "target": "ethos-u55",
    "quantize": True,
}
# ExecuTorch halves its result once it is quantized.
NEG_OF_RELU = {
    "graph": [{"name": "r", "op": "relu", "args": ["$0"]}, {"op": "neg", "args": ["$r"]}],
    "inputs": [{"data": [-2, -1, 1, 2]}],
    "target": "ethos-u55",
}
# The cheapest job that really runs: one kernel, and no compiler.
FILL = {
    "op": "fill.Scalar_out",
    "inputs": [{"shape": [2], "fill": 0}, 3],
    "out": {"shape": [2], "fill": 0},
    "target": "portable",
}


def normal(*shape, **more):
    return {"shape": list(shape), "normal": [0, 1], **more}


def weight(*shape):
    return {"shape": list(shape), "normal": [0, 0.2], "constant": True}


def op(name, *inputs, target="tosa", **more):
    return {"op": name, "inputs": list(inputs), "target": target, **more}


def step(name, called, *args, **kwargs):
    return {"name": name, "op": called, "args": list(args), "kwargs": kwargs}


def buried(before, after):
    """`neg(relu(x))`, named `r` and `y`, among steps that are compiled correctly."""
    harmless = [
        ("tanh",),
        ("transpose", 0, 1),
        ("mul", 1.5),
        ("flip", [0]),
        ("add", "$1"),
        ("reshape", [6, 6]),
        ("sub", 0.25),
    ]
    calls = [(f"a{n}", *harmless[n % len(harmless)]) for n in range(before)]
    calls += [("r", "relu"), ("y", "neg")]
    calls += [(f"b{n}", *harmless[n % len(harmless)]) for n in range(after)]
    sources = ["$0", *(f"${name}" for name, *_ in calls)]
    return {
        "graph": [
            step(name, called, source, *rest)
            for (name, called, *rest), source in zip(calls, sources, strict=False)
        ],
        "inputs": [normal(6, 6), normal(6, 6)],
        "target": "ethos-u85",
    }


# The quantizer pads the input itself, and ceil mode then adds a column.
RESHAPED_BY_QUANTIZING = {
    "graph": [
        step("x", "abs", "$0"),
        step("pooled", "avg_pool2d", "$x", [2, 2], [2, 4], [1, 1], True),
        step("y", "add", "$pooled", "$pooled"),
    ],
    "inputs": [normal(1, 1, 1, 3)],
    "target": "tosa",
    "quantize": True,
    "tolerance": {"frobenius": None, "cosine": None},
}

_HOLDING_STATE = {
    "inputs": [{"data": [-2, -1, 1, 2]}, {"data": [1, 2, 3, 4], "constant": True}],
    "outputs": ["$y"],
    "target": "tosa",
    "quantize": True,
    "expect": {"delegates": "any"},
}
# What these return is right.
WRONG_STATE = _HOLDING_STATE | {
    "graph": [
        step("y", "add", "$0", "$1"),
        step("r", "relu", "$0"),
        step("n", "neg", "$r"),
        step("w", "copy_", "$1", "$n"),
    ]
}
LOST_WRITE = _HOLDING_STATE | {"graph": [step("y", "abs", "$0"), step("w", "add_", "$1", "$0")]}
