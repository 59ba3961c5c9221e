"""Cut a graph into its operators, and compute one in 64-bit floats with Arm's reference model."""

import json
import subprocess
import sysconfig
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import ml_dtypes
import numpy as np
from tosa import TosaBasicBlock, TosaGraph, TosaRegion

from tools.conformance.corpus import Array
from tools.conformance.graph import CONSTANTS, OPERATOR_NAMES, Graph, main_block, read, vector

# The model's Python binding cannot return 64-bit outputs.
REFERENCE_MODEL = Path(sysconfig.get_path("platlib"), "bin", "tosa_reference_model")


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: list[str]
    outputs: list[str]
    table: Any


class Cutter:
    def __init__(self, tosa: bytes) -> None:
        self.tosa = tosa + bytes(-len(tosa) % 16)
        self.block = main_block(self.tosa)
        self.operators = [
            Operator(OPERATOR_NAMES[op.Op()], _names(op, "Inputs"), _names(op, "Outputs"), op)
            for op in vector(self.block, "Operators")
        ]
        self.constants = {op.outputs[0]: op for op in self.operators if op.name in CONSTANTS}

    def steps(self) -> Iterator[Operator]:
        """ExecuTorch writes operators in the order in which they run."""
        return (operator for operator in self.operators if operator.name not in CONSTANTS)

    def alone(self, operator: Operator, feeding: Collection[str] = ()) -> Graph:
        """A graph of one operator. Its constants stay so, except those in `feeding`."""
        operands = list(dict.fromkeys(operator.inputs))
        kept = [name for name in operands if name in self.constants and name not in feeding]
        used = {name.encode() for name in (*operands, *operator.outputs)}

        # A flatbuffer grows towards its front, so the old one can be the tail of the new.
        builder = flatbuffers.Builder(0)
        builder.Bytes = bytearray(self.tosa)

        def old(tables: Iterable[Any]) -> list[int]:
            return [len(self.tosa) - table._tab.Pos for table in tables]

        def offsets(items: Sequence[int]) -> Any:
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()

        def strings(names: Iterable[str]) -> Any:
            return offsets([builder.CreateString(name) for name in names])

        def build(module: Any, **fields: int) -> Any:
            module.Start(builder)
            for field, offset in fields.items():
                getattr(module, f"Add{field}")(builder, offset)
            return module.End(builder)

        root = TosaGraph.TosaGraph.GetRootAs(self.tosa)
        main, *other_regions = vector(root, "Regions")
        name = builder.CreateString(main.Name())
        block = build(
            TosaBasicBlock,
            Name=name,
            Operators=offsets(old([*(self.constants[n].table for n in kept), operator.table])),
            Tensors=offsets(old(t for t in vector(self.block, "Tensors") if t.Name() in used)),
            Shapes=offsets(old(s for s in vector(self.block, "Shapes") if s.Name() in used)),
            Inputs=strings(operand for operand in operands if operand not in kept),
            Outputs=strings(operator.outputs),
        )
        region = build(TosaRegion, Name=name, Blocks=offsets([block]))
        regions = offsets([region, *old(other_regions)])
        builder.Finish(build(TosaGraph, Version=old([root.Version()])[0], Regions=regions), b"TOSA")
        return read(bytes(builder.Output()))


def _names(operator: Any, field: str) -> list[str]:
    return [name.decode() for name in vector(operator, field)]


def run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        description = {
            "tosa_file": "graph.tosa",
            "ifm_name": [spec.name for spec in graph.inputs],
            "ifm_file": [f"in{index}.npy" for index in range(len(graph.inputs))],
            "ofm_name": [spec.name for spec in graph.outputs],
            "ofm_file": [f"out{index}.npy" for index in range(len(graph.outputs))],
        }
        (directory / "graph.tosa").write_bytes(graph.tosa)
        (directory / "test.json").write_text(json.dumps(description))
        for file, array in zip(description["ifm_file"], inputs, strict=True):
            # The model takes this one type only as its bits.
            is_e5m2 = array.dtype == ml_dtypes.float8_e5m2
            np.save(directory / file, array.view(np.uint8) if is_e5m2 else array)
        options = ["--test_desc", str(directory / "test.json"), "--precise_mode", "1"]
        subprocess.run([REFERENCE_MODEL, *options, "--tosa_level", "NONE"], check=True)
        return [
            np.load(directory / file).reshape(spec.shape)
            for file, spec in zip(description["ofm_file"], graph.outputs, strict=True)
        ]
