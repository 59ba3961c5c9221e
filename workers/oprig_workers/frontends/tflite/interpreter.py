"""Executes a compiled `.tflite` as TFLite Micro does, with the NPU's ops on the simulator."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oprig_simulators import Corrupt, Fault, MemoryFault, Unsupported, ethosu
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import (
    NPU_OP,
    Op,
    Subgraph,
    TfliteModel,
    TfliteTensor,
    load,
)
from oprig_workers.frontends.tflite.writing import one_op
from oprig_workers.messages.clues import leaving
from oprig_workers.programs.program import ArenaExecutor
from oprig_workers.tensors.arrays import Array


def planned_bytes(model: TfliteModel) -> int:
    return max((t.offset + t.nbytes for t in model.tensors if t.offset is not None), default=0)


def npu_operands(op: Op) -> tuple[bytes, bytes, TfliteTensor]:
    """Returns the driver's payload, the constants and the fast scratch."""
    match op.inputs:
        case [
            TfliteTensor(data=bytes(payload)),
            TfliteTensor(data=constants),
            TfliteTensor() as scratch,
            TfliteTensor() as fast,
            *_,
        ]:
            if scratch.nbytes and scratch.offset != 0:
                raise Unsupported("a .tflite whose scratch is not at the start of its tensor arena")
            return payload, constants or b"", fast
    raise Corrupt(f"an {NPU_OP} op lacks its commands, its constants or its scratch")


class SharedRuntime:
    """Holds what every run of a model shares: its arena, its streams and its kernels."""

    def __init__(
        self, model: TfliteModel, start: Callable[[TfliteModel], kernels.Run] = kernels.start
    ) -> None:
        self.model, self._start = model, start
        self.npu_ops = [op for op in model.ops if op.name == NPU_OP]
        self._kernels: dict[Op, kernels.Run] = {}

    @cached_property
    def arena(self) -> ethosu.Region:
        """All ops share one arena. Several streams may fill a tensor that only one lists."""
        return ethosu.Region.blank("the tensor arena", planned_bytes(self.model))

    @cached_property
    def streams(self) -> dict[Op, ethosu.Stream]:
        streams = {}
        for op in self.npu_ops:
            payload, constants, fast = npu_operands(op)
            npu, commands = ethosu.read_driver_payload(payload)
            streams[op] = ethosu.Stream(
                npu, commands, constants, self.arena, fast_scratch_size=fast.nbytes
            )
        return streams

    @cached_property
    def is_straight(self) -> bool:
        """This is true if every sample makes the same calls, and leaves nothing behind."""
        ops = self.model.ops
        return all(op.stands_alone or (op.name == NPU_OP and not op.state) for op in ops)

    def kernel(self, op: Op) -> kernels.Run:
        """A kernel that may have state is made anew each time."""
        run = self._kernels.get(op) or self._start(load(one_op(self.model, op)))
        if op.stands_alone:
            self._kernels[op] = run
        return run


class TfliteInterpreter:
    """Holds a model in memory. Its state carries over between runs, and nothing else does."""

    def __init__(self, loaded: SharedRuntime, device: ArenaExecutor | None = None) -> None:
        self._loaded, self._model, self._device = loaded, loaded.model, device
        self._kernels: dict[Op, kernels.Run] = {}
        on_cpu = [tensor for op in self._model.ops if op.name != NPU_OP for tensor in op.state]
        on_npu = {tensor for op in self._model.ops if op.name == NPU_OP for tensor in op.state}
        if len(set(on_cpu)) < len(on_cpu) or on_npu.intersection(on_cpu):
            raise Unsupported("a variable tensor that an op on the CPU shares with another op")
        # A kernel on the CPU keeps its own.
        state = (t for t in self._model.tensors if t.is_state and t not in on_cpu)
        self._state = {tensor: tensor.zeros() for tensor in state}
        self._variables: dict[Any, Array] = {}
        self._handles: dict[TfliteTensor, Any] = {}
        self._called: set[int] = set()
        self._unplanned: dict[TfliteTensor, Array] = {}
        self._count = 1

    @property
    def _arena(self) -> ArenaExecutor | ethosu.Region:
        return self._device or self._loaded.arena

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.run_samples([inputs])[0]

    def run_samples(self, group: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """Runs samples side by side. In here, each tensor has a first axis for them."""
        self._count = len(group)
        if len(group) > 1 and not self._loaded.is_straight:
            raise Unsupported("several samples at once, in a model with state or control flow")
        self._arena.forget()
        if not self._device:
            self._loaded.arena.hold_samples(len(group))
        self._unplanned.clear()
        self._write(list(self._state), list(self._state.values()), "the state")
        main = self._model.main
        self._write(main.inputs, _stacked(group), "an input")
        self._invoke(main)
        outputs = self._read(main.outputs, "an output")
        self._state = dict(
            zip(self._state, self._read(list(self._state), "the state"), strict=True)
        )
        return self._each(outputs)

    def _each(self, tensors: Sequence[Array]) -> list[list[Array]]:
        return [[tensor[number, ...] for tensor in tensors] for number in range(self._count)]

    def _invoke(self, graph: Subgraph) -> None:
        for op in graph.ops:
            with leaving(op):
                HANDLERS.get(op.name, TfliteInterpreter._on_cpu)(self, op)

    def _copy(
        self, sources: Sequence[TfliteTensor | None], sinks: Sequence[TfliteTensor], op: Op
    ) -> None:
        """Copies one tensor after another, as the subgraphs share the arena."""
        if len(sources) != len(sinks):
            raise Corrupt(f"{op.name} has {len(sources)} tensors for {len(sinks)} of its subgraph")
        for source, sink in zip(sources, sinks, strict=True):
            self._write([sink], self._read([source], op.name), op.name)

    def _holds(self, conditions: Sequence[TfliteTensor | None], op: Op) -> bool:
        match self._read(conditions, op.name):
            case [condition] if condition.dtype == np.bool_ and condition.size == 1:
                return bool(condition.all())
        raise Fault(f"the condition of {op.name} is not one boolean")

    def _read(self, tensors: Sequence[TfliteTensor | None], reader: str) -> list[Array]:
        return [self._value(tensor, f"{reader} ({tensor})") for tensor in filter(None, tensors)]

    def _value(self, tensor: TfliteTensor, reader: str) -> Array:
        shape = self._count, *tensor.shape
        if tensor.data is not None and not tensor.is_state:
            constant = np.frombuffer(tensor.data, tensor.dtype, tensor.size)
            return np.broadcast_to(constant.reshape(tensor.shape), shape)
        if not tensor.size:
            return np.zeros(shape, tensor.dtype)
        if tensor.offset is not None:
            raw = self._arena.read_bytes(tensor.offset, tensor.nbytes, reader)
            return raw.copy().view(tensor.dtype).reshape(shape)
        if tensor not in self._unplanned:
            raise MemoryFault(f"{reader} is read, but nothing wrote it")
        return self._unplanned[tensor]

    def _write(self, tensors: Sequence[TfliteTensor], arrays: Sequence[Array], writer: str) -> None:
        if len(tensors) != len(arrays):
            raise Corrupt(f"{writer} has {len(arrays)} values for {len(tensors)} tensors")
        for tensor, array in zip(tensors, arrays, strict=True):
            if (size := array.nbytes // self._count) != tensor.nbytes:
                raise Fault(f"{writer} gives {size} bytes for the {tensor.nbytes} of {tensor}")
            if tensor.offset is None:
                self._unplanned[tensor] = array.reshape(self._count, *tensor.shape)
            elif tensor.size:
                self._arena.write_bytes(tensor.offset, array.tobytes(), writer)

    def _on_npu(self, op: Op) -> None:
        if self._device:
            self._device.run_in_arena(self._loaded.npu_ops.index(op))
        else:
            self._loaded.streams[op].run()

    def _on_cpu(self, op: Op) -> None:
        if op not in self._kernels:
            self._kernels[op] = self._loaded.kernel(op)
        results = list(map(self._kernels[op], self._each(self._read(op.fed, op.name))))
        self._write(op.outputs, _stacked(results), op.name)

    def _call_once(self, op: Op) -> None:
        if (index := op.called[0]) not in self._called:
            self._called.add(index)
            self._invoke(self._model.subgraphs[index])

    def _if(self, op: Op) -> None:
        branch = self._model.subgraphs[op.called[not self._holds(op.inputs[:1], op)]]
        self._copy(op.inputs[1:], branch.inputs, op)
        self._invoke(branch)
        self._copy(branch.outputs, op.outputs, op)

    def _while(self, op: Op) -> None:
        """The copies are those that TFLite Micro makes, in its order."""
        condition, body = (self._model.subgraphs[index] for index in op.called)
        self._copy(op.inputs, condition.inputs, op)
        self._copy(op.inputs, op.outputs, op)
        self._invoke(condition)
        while self._holds(condition.outputs, op):
            self._copy(op.outputs, body.inputs, op)
            self._invoke(body)
            self._copy(body.outputs, op.outputs, op)
            self._copy(op.outputs, condition.inputs, op)
            self._invoke(condition)

    def _var_handle(self, op: Op) -> None:
        options = op.entry.builtinOptions
        self._handles[op.outputs[0]] = options.container or b"", options.sharedName

    def _handle(self, op: Op) -> Any:
        if (handle := op.inputs[0]) is None or handle not in self._handles:
            raise Unsupported(f"{op.name} of a variable that another subgraph has handed over")
        return self._handles[handle]

    def _read_variable(self, op: Op) -> None:
        value = self._variables.get(self._handle(op))
        self._write(op.outputs, [op.outputs[0].zeros() if value is None else value], op.name)

    def _assign_variable(self, op: Op) -> None:
        (self._variables[self._handle(op)],) = self._read(op.inputs[1:], op.name)


def _stacked(samples: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.stack(arrays) for arrays in zip(*samples, strict=True)]


HANDLERS: dict[str, Callable[[TfliteInterpreter, Op], None]] = {
    NPU_OP: TfliteInterpreter._on_npu,
    "CALL_ONCE": TfliteInterpreter._call_once,
    "IF": TfliteInterpreter._if,
    "WHILE": TfliteInterpreter._while,
    "VAR_HANDLE": TfliteInterpreter._var_handle,
    "READ_VARIABLE": TfliteInterpreter._read_variable,
    "ASSIGN_VARIABLE": TfliteInterpreter._assign_variable,
}
