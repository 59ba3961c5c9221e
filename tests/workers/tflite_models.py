"""Small `.tflite` files, built from their tensors and ops."""

import numpy as np

from oprig_workers.frontends.tflite.model import schema
from oprig_workers.frontends.tflite.writing import pack
from tools.conformance.tflite.building import Model

ONE_PIXEL = {"strideW": 1, "strideH": 1, "dilationWFactor": 1, "dilationHFactor": 1}


def _weights(model, shape, source, seed):
    rng = np.random.default_rng(seed)
    bias = "int64" if source.dtype == "int16" else "int32"
    return [
        model.constant(rng.integers(-127, 128, shape), "int8", 0.002),
        model.constant(rng.integers(-99, 99, shape[0]), bias, 0.002 * source.scale),
    ]


def conv(model, x, channels, seed=0, **options):
    strides = ONE_PIXEL | options
    sides = [-(-side // strides["strideW"]) for side in x.shape[1:3]]
    y = model.tensor([1, *sides, channels], x.dtype, x.scale, name=f"conv{seed}")
    operands = [x, *_weights(model, [channels, 3, 3, x.shape[3]], x, seed)]
    return model.op("CONV_2D", operands, y, "Conv2DOptions", **strides)


def dense(model, x, units, seed=0):
    y = model.tensor([x.shape[0], units], x.dtype, x.scale, name=f"dense{seed}")
    operands = [x, *_weights(model, [units, int(np.prod(x.shape[1:]))], x, seed)]
    return model.op("FULLY_CONNECTED", operands, y, "FullyConnectedOptions")


def classifier(dtype="int8", *, floats=False, side=8):
    model, scale = Model(), 4 / np.iinfo(dtype).max
    x = model.input([1, side, side, 3], *(["float32"] if floats else [dtype, scale]))
    if floats:
        x = model.op("QUANTIZE", [x], model.tensor(x.shape, dtype, scale))
    y = dense(model, conv(model, conv(model, x, 4, 1), 2, 2), 5, 3)
    if floats:
        y = model.op("DEQUANTIZE", [y], model.tensor(y.shape, "float32"))
    return model.serialize([y])


def split_by(name, options=None, **fields):
    """Two convolutions, with an op in floats between them."""
    model = Model()
    a = conv(model, model.input([1, 6, 6, 3], "int8", 0.03), 4, 1)
    floats = model.op("DEQUANTIZE", [a], model.tensor(a.shape, "float32"))
    made = model.op(name, [floats], model.tensor(a.shape, "float32"), options, **fields)
    b = model.op("QUANTIZE", [made], model.tensor(a.shape, "int8", 0.03))
    summed = model.op("ADD", [a, b], model.tensor(a.shape, "int8", 0.05), "AddOptions")
    return model.serialize([conv(model, summed, 2, 2)])


def in_floats():
    model = Model()
    x = model.input([2, 3], "float32")
    return model.serialize([model.op("TANH", [x], model.tensor(x.shape, "float32"))])


def joined(*files):
    """One model whose subgraphs are those of the files."""
    first, *rest = (schema.ModelT.InitFromPackedBuf(file, 0) for file in files)
    for other in rest:
        (graph,) = other.subgraphs
        for tensor in graph.tensors:
            tensor.buffer += len(first.buffers) * bool(tensor.buffer)
        for op in graph.operators or ():
            op.opcodeIndex += len(first.operatorCodes)
        first.buffers += other.buffers
        first.operatorCodes += other.operatorCodes
        first.subgraphs.append(graph)
    return pack(first)


def accumulator(*, initialized=False):
    """It adds each input to a variable, which starts at 5 steps if it is initialized."""

    def handle(model):
        variable = model.tensor([], "resource")
        return model.op("VAR_HANDLE", [], variable, "VarHandleOptions", sharedName="sum")

    start, main = Model(), Model()
    five = start.constant(np.full((1, 4), 5), "int8", 0.1)
    start.effect("ASSIGN_VARIABLE", [handle(start), five])
    x = main.input([1, 4], "int8", 0.1)
    if initialized:
        main.effect("CALL_ONCE", [], "CallOnceOptions", initSubgraphIndex=1)
    variable = handle(main)
    old = main.op("READ_VARIABLE", [variable], main.tensor([1, 4], "int8", 0.1))
    new = main.op("ADD", [x, old], main.tensor([1, 4], "int8", 0.1), "AddOptions")
    main.effect("ASSIGN_VARIABLE", [variable, new])
    return joined(main.serialize([new]), *[start.serialize([])] * initialized)


def branching():
    main, files = Model(), []
    flag, x = main.input([1], "bool"), main.input([1, 8], "int8", 0.1)
    for seed in (1, 2):
        branch = Model()
        files.append(branch.serialize([dense(branch, branch.input([1, 8], "int8", 0.1), 4, seed)]))
    y = main.tensor([1, 4], "int8", 0.1)
    main.op("IF", [flag, x], y, "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return joined(main.serialize([y]), *files)


def looping():
    """Three rounds of one layer."""
    main, condition, body = Model(), Model(), Model()
    (_, x), (count, _), (before, value) = (
        (
            model.constant([0]) if model is main else model.input([1], "int32"),
            model.input([1, 8], "int8", 0.1),
        )
        for model in (main, condition, body)
    )
    more = condition.op("LESS", [count, condition.constant([3])], condition.tensor([1], "bool"))
    after = body.op("ADD", [before, body.constant([1])], body.tensor([1], "int32"), "AddOptions")
    results = [main.tensor([1], "int32"), main.tensor([1, 8], "int8", 0.1)]
    calls = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    main.op("WHILE", [main.constant([0]), x], results, "WhileOptions", **calls)
    parts = condition.serialize([more]), body.serialize([after, dense(body, value, 8)])
    return joined(main.serialize(results[1:]), *parts)


def float_classifier(*, seed=0, outputs=("scores",)):
    """It takes a picture, and scores red, green and blue by their means."""
    model, rng = Model(), np.random.default_rng(seed)
    x = model.input([1, 8, 8, 3], "float32", name="picture")
    kernel = np.eye(3).reshape(3, 1, 1, 3) + rng.normal(0, 0.02, (3, 1, 1, 3))
    operands = [x, model.constant(kernel, "float32"), model.constant(np.zeros(3), "float32")]
    y = model.op(
        "CONV_2D", operands, model.tensor(x.shape, "float32"), "Conv2DOptions", **ONE_PIXEL
    )
    made = {}
    for name, gain in (("scores", 1), ("doubled", 2)):
        weights = model.constant(gain * np.tile(np.eye(3), 64) / 64, "float32")
        made[name] = model.tensor([1, 3], "float32", name=name)
        operands = [y, weights, model.constant(np.zeros(3), "float32")]
        if name in outputs:
            model.op("FULLY_CONNECTED", operands, made[name], "FullyConnectedOptions")
    return model.serialize([made[name] for name in outputs])


def coloured(count, seed=0):
    """Gives pictures in which one channel is brighter, and that channel for each."""
    rng = np.random.default_rng(seed)
    classes, pixels = np.arange(count) % 3, rng.integers(0, 120, (count, 8, 8, 3))
    pixels[np.arange(count), :, :, classes] += 135
    return pixels.astype(np.uint8), classes
