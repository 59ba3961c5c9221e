"""Runs Arm's TOSA reference model, behind the same interface as our interpreter.

The model carries on after a failed REQUIRE, and so divides by zero or reads out of bounds. It
gives its reasons only on descriptor 2. Each run therefore has a forked process of its own.
"""

import ctypes
import faulthandler
import os
import re
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, NoReturn

import numpy as np

from oprig_simulators.errors import Fault, SimulatorError, Unsupported
from oprig_simulators.tosa.dtypes import INT4, INT48, SHAPE, Array
from oprig_simulators.tosa.graph import Graph, TensorSpec
from oprig_simulators.tosa.reader import load

# The child exits with the model's GraphStatus, or with one of our own.
_VALID, _UNPREDICTABLE, _ERROR, _BROKEN = range(4)

_MAX_RANK = 6

# The model logs a failed REQUIRE once for every element.
_LOG_BYTES_KEPT = 1 << 20
_PR_SET_PDEATHSIG = 1

_REQUIRE = re.compile(r"^REQUIRE\(\) fails AT .*\n(.+)", re.MULTILINE)
_REASONS = (
    re.compile(r"Operator validation error: (.+)"),
    re.compile(r"(OpFactory could not allocate op .*?rank \d+\))(?=SubgraphTraverser|$)", re.M),
    re.compile(r"(?:ERROR_IF\(\) fails|FATAL ERROR) AT .*\n(.+)"),
)


def run(blob: bytes, inputs: Sequence[Array]) -> list[Array]:
    """Runs a TOSA flatbuffer on the reference model. Inputs and outputs are in graph order."""
    graph = load(blob)
    graph.check_inputs(inputs)
    _refuse_unsupported(graph)
    # Loaded on demand, since it is a large library, but before the fork, so only once.
    import tosa_reference_model

    def evaluate(results: IO[bytes]) -> int:
        # The binding copies raw bytes, and the buffer protocol has no bfloat16 or float8.
        raw = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in inputs]
        try:
            outputs, status = tosa_reference_model.run(blob, raw)
        except ValueError:
            return _ERROR
        for output in outputs:
            results.write(output.tobytes())
        results.flush()
        return int(status)

    with tempfile.TemporaryFile() as results:
        status, log = _in_child(lambda: evaluate(results))
        if status != _VALID:
            raise _explain(status, log)
        results.seek(0)
        return [_read_output(results, spec) for spec in graph.outputs]


def _refuse_unsupported(graph: Graph) -> None:
    """Refuses what is past the model's own limits, which it would report as faults of the graph."""
    for spec in (*graph.inputs, *graph.outputs):
        if spec.type in (INT4, INT48, SHAPE):
            raise Unsupported(
                f"the reference model cannot pass '{spec.name}' in or out: it is {spec.type}"
            )
    for block in graph.blocks.values():
        for node in block.nodes:
            if any(len(spec.shape) > _MAX_RANK for spec in (*node.inputs, *node.outputs)):
                raise Unsupported(f"{node}: the reference model has no rank above {_MAX_RANK}")


def _read_output(results: IO[bytes], spec: TensorSpec) -> Array:
    size = spec.size * spec.dtype.itemsize
    data = bytearray(results.read(size))
    if len(data) != size:
        raise Unsupported(f"the reference model gave no value for '{spec.name}'")
    return np.frombuffer(data, spec.dtype).reshape(spec.shape)


def _explain(status: int, log: str) -> SimulatorError:
    broken_require = _REQUIRE.search(log)
    if broken_require or status == _UNPREDICTABLE:
        reason = broken_require[1] if broken_require else "it gives no reason"
        return Fault(f"the TOSA reference model finds the result unpredictable: {reason}")
    reasons = (" ".join(found[1].split()) for pattern in _REASONS if (found := pattern.search(log)))
    reason = next(reasons, "it gives no reason")
    if status == _ERROR:
        return Fault(f"the TOSA reference model rejects the graph: {reason}")
    # A crash alone does not show that the graph is wrong.
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Unsupported(f"the TOSA reference model crashed ({ending}): {reason}")


def _in_child(work: Callable[[], int]) -> tuple[int, str]:
    """Calls `work` in a fork. Returns its result, or minus the signal that ended it, and its
    log."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as pipe:  # noqa: PTH123 (a descriptor, not a path)
        try:
            child = os.fork()
            if child == 0:
                _be_child(work, write_end)
        finally:
            os.close(write_end)
        try:
            log = pipe.read(_LOG_BYTES_KEPT)
            while pipe.read(_LOG_BYTES_KEPT):
                pass
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            _, wait_status = os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(wait_status), log.decode(errors="replace")


def _be_child(work: Callable[[], int], log: int) -> NoReturn:
    status = _BROKEN
    try:
        if sys.platform == "linux":
            # An endless WHILE_LOOP must not outlive a caller that is killed.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # A crash here is an answer: no Python traceback for it, and no core file.
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Otherwise the model attaches gdb to itself at every error.
        os.environ["TOSA_MODEL_NO_BACKTRACE"] = "1"
        os.dup2(log, 1)
        os.dup2(log, 2)
        status = work()
    except Exception as error:
        os.write(log, f"FATAL ERROR AT the binding\n{error!r}\n".encode())
    finally:
        os._exit(status)
