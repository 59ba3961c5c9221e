"""Writes a job's graph and tensors as Python. A user's text reaches it only through `repr`."""

import keyword
import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oprig.diagnosis.editable_job import Array, EditableJob, as_lists
from oprig.errors import Location
from oprig.job.arguments import Call, NodeResult, Operand, TorchName
from oprig.job.numbers import read_number
from oprig.job.schema import Job
from oprig.job.schemes import ARM_MARK

MOST_INLINE = 256
FORMATS = {4: "channels_last", 5: "channels_last_3d"}
# Names that the script's `forward` has a use for.
TAKEN = re.compile(r"self|aten|torch|float|(input|step)\d+")


@dataclass
class ModelSource:
    job: Job
    """This is made from `editable`."""
    editable: EditableJob
    saved: dict[str, Array] = field(default_factory=dict)
    """These tensors are too large for the source, which reads them from `SAVED`."""

    def text(self) -> str:
        plan = self.job.plan
        fed = [operand for operand in plan.operands if not operand.tensor.constant]
        constants = [operand for operand in plan.operands if operand.tensor.constant]
        lines = ["class Model(torch.nn.Module):"]
        if constants:
            lines += ["    def __init__(self):", "        super().__init__()"]
            lines += [f"        {self._declare(operand)}" for operand in constants] + [""]
        lines.append(f"    def forward({', '.join(['self', *map(self._argument, fed)])}):")
        schemes = self.job.node_schemes
        for name, call in plan.calls.items():
            line = f"        {self._step(name)} = {self._call(call)}"
            marks: dict[str, Any] = {"scheme": str(schemes[name])} if name in schemes else {}
            if name in plan.marks:
                marks[ARM_MARK] = {"quantized": plan.marks[name]}
            annotated = [f"        with torch.fx.traceback.annotate({marks!r}):", f"    {line}"]
            lines += annotated if marks else [line]
        outputs = [
            ("*" if isinstance(o, NodeResult) and o.type.endswith("[]") else "") + self._argument(o)
            for o in plan.outputs
        ]
        lines += [f"        return {_tuple(outputs)}", "", ""]
        lines.append(f"inputs = {_tuple([self._tensor(operand) for operand in fed])}")
        if plan.calibration:
            samples = (
                _tuple([self._tensor(operand, number) for operand in fed])
                for number in range(len(plan.calibration))
            )
            lines += ["samples = [", *(f"    {sample}," for sample in samples), "]"]
        elif self.job.quantization:
            lines.append("samples = [inputs]")
        return "\n".join(lines)

    def _place(self, at: Location) -> int:
        return [operand.location for operand in self.job.plan.operands].index(at)

    def _step(self, name: str) -> str:
        plain = re.fullmatch(r"[a-z][a-z0-9_]*", name) and not keyword.iskeyword(name)
        if plain and not TAKEN.fullmatch(name):
            return name
        return f"step{list(self.job.plan.calls).index(name)}"

    def _declare(self, operand: Operand) -> str:
        """Declares it as the worker does, as Arm's passes treat parameters and buffers
        differently."""
        name, tensor = f"constant{self._place(operand.location)}", self._tensor(operand)
        role = operand.tensor.role
        written = any(
            node.writes and node.args[:1] == [reference]
            for node in self.editable.nodes
            for reference in self._own_reference(operand)
        )
        if written or role in ("buffer", "non_persistent_buffer"):
            persistence = ", persistent=False" if role == "non_persistent_buffer" else ""
            return f'self.register_buffer("{name}", {tensor}{persistence})'
        if role == "attribute":
            return f"self.{name} = {tensor}"
        trains = role == "parameter" and "float" in operand.tensor.element_type
        return f"self.{name} = torch.nn.Parameter({tensor}, requires_grad={trains})"

    def _own_reference(self, operand: Operand) -> list[str]:
        """Returns None for numbers that a node has among its arguments."""
        place, index = operand.location[:2]
        return [list(self.editable.operands)[int(index)]] if place == "inputs" else []

    def _call(self, call: Call) -> str:
        arguments, positional = dict(call.arguments), []
        for parameter in call.overload.parameters:
            if parameter.keyword_only or parameter.name not in arguments:
                break
            positional.append(self._argument(arguments.pop(parameter.name)))
        named = [f"{name}={self._argument(value)}" for name, value in arguments.items()]
        prefix = "aten" if call.overload.namespace == "aten" else "torch.ops"
        return f"{prefix}.{call.overload}({', '.join([*positional, *named])})"

    def _argument(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._argument, value))}]"
        if isinstance(value, Operand):
            kind = "self.constant" if value.tensor.constant else "input"
            return f"{kind}{self._place(value.location)}"
        if isinstance(value, NodeResult):
            return self._step(value.step) + ("" if value.index is None else f"[{value.index}]")
        if isinstance(value, TorchName):
            return f"torch.{value.name}"
        finite = not isinstance(value, float) or math.isfinite(value)
        return repr(value) if finite else f'float("{value}")'

    def _tensor(self, operand: Operand, sample: int | None = None) -> str:
        described = operand.tensor
        dtype = "" if described.element_type == "float32" else f"torch.{described.element_type}"
        if reference := self._own_reference(operand):
            own = self.editable.operands[reference[0]]
            array = own.samples[sample] if sample is not None and own.samples else own.array
        else:
            array = np.array(_numbers(described.data), described.element_type)
        if 0 < array.size <= MOST_INLINE and array.dtype.kind != "c":
            numbers = self._argument(_numbers(as_lists(array)))
            source = f"torch.tensor({numbers}{dtype and f', dtype={dtype}'})"
        else:
            self.saved[name := f"tensor{len(self.saved)}"] = np.array(array, order="C")
            source = f'torch.from_numpy(SAVED["{name}"]){dtype and f".to({dtype})"}'
        if described.layout == "channels_last":
            source += f".to(memory_format=torch.{FORMATS[array.ndim]})"
        return source


def _numbers(data: Any) -> Any:
    return list(map(_numbers, data)) if isinstance(data, list) else read_number(data)


def _tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
