"""Runs TFLite Micro's kernels or, where that has no wheel, LiteRT's reference kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import numpy as np

from oprig_simulators import Fault, Unsupported
from oprig_workers.frontends.tflite.litert_rounding import as_micro_rounds
from oprig_workers.frontends.tflite.model import TfliteModel
from oprig_workers.messages import transcript
from oprig_workers.tensors.arrays import Array

Run = Callable[[Sequence[Array]], list[Array]]
"""State carries over from one call to the next."""

STAND_IN = (
    "TFLite Micro is not installed here, so LiteRT's reference kernels stood in for it. Some of "
    "them round otherwise."
)
# A kernel's working buffers may hold 64-bit sums for each element of its largest tensor.
BUFFER_FACTOR = 16
ARENA_PER_OP, SPARE_ARENA = 2**10, 2**16
# By LiteRT's `OpResolverType`.
DESKTOP_KERNELS = {
    "AUTO": "its default optimized kernels",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "its optimized kernels, without XNNPACK",
    "BUILTIN_REF": "its reference kernels",
}
MISSING = ("Didn't find op", "Failed to get registration", "unresolved custom op")


def has_micro() -> bool:
    return find_spec("tflite_micro") is not None


def preload() -> None:
    """Imports TFLite Micro here, or else each trial's process would."""
    if has_micro():
        from tflite_micro import runtime  # noqa: F401


def start(model: TfliteModel, *, litert: bool = False) -> Run:
    """Raises `Unsupported` for an op that has no kernel, and `Fault` for one that is refused."""
    name, load = ("TFLite Micro", _micro) if has_micro() and not litert else ("LiteRT", _litert)
    return _guarded(model, name, load)


def start_float(model: TfliteModel) -> Run:
    """A float model need not be exact, so it runs on LiteRT's faster kernels."""
    return _guarded(model, "LiteRT", partial(_litert, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES"))


def on_desktop(model: TfliteModel) -> dict[str, Run]:
    """Each runs the model once, as a user's script would."""

    def run(resolver: str, inputs: Sequence[Array]) -> list[Array]:
        return _guarded(model, "LiteRT", partial(_litert, resolver=resolver))(inputs)

    return {kernels: partial(run, resolver) for resolver, kernels in DESKTOP_KERNELS.items()}


def _guarded(model: TfliteModel, name: str, load: Callable[[TfliteModel], Run]) -> Run:
    with _failures(model, name):
        run = load(model)

    def guarded(inputs: Sequence[Array]) -> list[Array]:
        with _failures(model, name):
            outputs = run(inputs)
        # A kernel may have changed the shape in its copy of the file.
        pairs = zip(outputs, model.main.outputs, strict=True)
        return [array.reshape(t.shape) if array.size == t.size else array for array, t in pairs]

    return guarded


def ample_arena(model: TfliteModel) -> int:
    tensors, weights = model.tensors, (t for op in model.ops for t in op.inputs if t and t.data)
    return (
        max((tensor.offset or 0 for tensor in tensors), default=0)
        + 2 * sum(tensor.nbytes for tensor in tensors if tensor.data is None)
        + BUFFER_FACTOR * max((tensor.size for tensor in tensors), default=0)
        # A kernel keeps a few words for each channel of its weights.
        + BUFFER_FACTOR * sum(max(tensor.shape, default=0) for tensor in weights)
        # BATCH_MATMUL keeps copies of its operands.
        + sum(t.nbytes for op in model.ops if op.name == "BATCH_MATMUL" for t in op.inputs if t)
        + ARENA_PER_OP * (len(model.ops) + len(tensors))
        + SPARE_ARENA
    )


def _micro(model: TfliteModel) -> Run:
    from tflite_micro import runtime

    # A copy, as the interpreter works in the file's own bytes.
    interpreter = runtime.Interpreter.from_bytes(
        bytes(bytearray(model.data)), arena_size=ample_arena(model)
    )

    def run(inputs: Sequence[Array]) -> list[Array]:
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        if status := interpreter.invoke():
            raise RuntimeError(f"it ends with the status {status}")
        return [np.array(interpreter.get_output(n)) for n in range(len(model.main.outputs))]

    return run


def _litert(model: TfliteModel, *, resolver: str | None = None) -> Run:
    """Without a `resolver`, it stands in for TFLite Micro."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=model.data if resolver else as_micro_rounds(model),
        experimental_op_resolver_type=OpResolverType[resolver or "BUILTIN_REF"],
    )
    interpreter.allocate_tensors()

    def run(inputs: Sequence[Array]) -> list[Array]:
        for tensor, array in zip(model.main.inputs, inputs, strict=True):
            interpreter.set_tensor(tensor.index, array)
        interpreter.invoke()
        return [np.array(interpreter.get_tensor(tensor.index)) for tensor in model.main.outputs]

    return run


@contextmanager
def _failures(model: TfliteModel, name: str) -> Iterator[None]:
    mark = transcript.mark()
    try:
        yield
    except (RuntimeError, ValueError) as error:
        said = " ".join(f"{transcript.since(mark)} {error}".split())
        if any(words in said for words in MISSING):
            custom = ", ".join(f"`{op}`" for op in model.custom_ops)
            op = f"the custom op {custom}" if custom else "an op"
            raise Unsupported(f"{op}, for which {name} has no kernel here: {said}") from None
        raise Fault(f"{name} cannot run it: {said}") from None
