"""Holds every use of a private name of ExecuTorch or Vela, apart from those for speed.

Each is looked up when it is used. Another version then fails in the one thing that needs it.
"""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

ARM = "executorch.backends.arm"
QUANTIZED_SIDES = ("input_qparams", "output_qparams")
SERIALIZING = "executorch.exir._serialize._program"
BACK_END_CALLS = {
    "vela": f"{ARM}.ethosu.backend.vela_compile",
    "model converter": f"{ARM}.vgf.backend.vgf_compile",
}


def read_pte(data: bytes) -> Any:
    """Returns a file, with its `program` and `mutable_data`."""
    return pkgutil.resolve_name(SERIALIZING).deserialize_pte_binary(data)


def pte_file(program: Any) -> Any:
    return pkgutil.resolve_name(SERIALIZING).PTEFile(program)


def write_pte(file: Any) -> bytes:
    serialize = pkgutil.resolve_name(SERIALIZING).serialize_pte_binary
    return bytes(serialize(file, extract_delegate_segments=True))


def edge_config() -> Any:
    """Arm's own export does the same, as its quantized graphs are not in the strict Edge
    dialect."""
    return pkgutil.resolve_name("executorch.exir:EdgeCompileConfig")(_check_ir_validity=False)


def around(back_end: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Routes ExecuTorch's calls of a back end through `wrapper`, which gets the real one first."""
    if back_end == "vela":
        wrapper = partial(_with_velas_record, wrapper)
    return _around(BACK_END_CALLS[back_end], wrapper)


class _BareStream(NamedTuple):
    processed_bytes: bytes


def _with_velas_record(wrapper: Callable[..., Any], real: Any, *args: Any, **kwargs: Any) -> Any:
    """ExecuTorch 1.4 has bare bytes where later releases have a record."""

    def compile_(*args: Any, **kwargs: Any) -> Any:
        made = real(*args, **kwargs)
        return _BareStream(made) if isinstance(made, bytes) else made

    made = wrapper(compile_, *args, **kwargs)
    return made.processed_bytes if isinstance(made, _BareStream) else made


def _around(name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    real = pkgutil.resolve_name(name)
    return mock.patch(name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))


def compile_tosa(graph: bytes, spec: Any) -> None:
    """Has ExecuTorch call Vela, as it does for each delegate."""
    backend = pkgutil.resolve_name(f"{ARM}.ethosu.backend:EthosUBackend")
    backend._compile_tosa_flatbuffer(graph, spec)


def compile_specs(spec: Any) -> list[Any]:
    """Returns the compile specs as a program stores them."""
    return list(spec._to_list())


def is_back_end_call(function: str) -> bool:
    return any(name.endswith(f".{function}") for name in BACK_END_CALLS.values())


def configured_constants_port(board: Any) -> str:
    """Says where a memory mode puts the constants, before Vela changes that."""
    return str(board._read_config(f"Memory_Mode.{board.memory_mode}", "const_mem_area", "Axi0"))


def system_setting(board: Any, key: str, default: int) -> str:
    """Reads a key of the system configuration, which only Vela's compiler may know."""
    return str(board._read_config(f"System_Config.{board.system_config}", key, default))


@dataclass
class Partitioning:
    ops: list[str] = field(default_factory=list)
    """The partitioner was given a graph with these ops."""
    rejected: dict[Any, str] = field(default_factory=dict)
    """This says why it left each node out."""


@contextmanager
def watch_partitioner(
    partitioner: Any, list_ops: Callable[[Any], list[str]]
) -> Iterator[Partitioning]:
    tag_module, seen = partitioner._tag_module, Partitioning()

    def watched(module: Any, program: Any, reporter: Any, *rest: Any) -> Any:
        # It calls itself for the branches of control flow, which the outer call has covered.
        seen.ops = seen.ops or list_ops(module)
        tags = tag_module(module, program, reporter, *rest)
        seen.rejected |= reporter._rejected_nodes
        return tags

    with mock.patch.object(partitioner, "_tag_module", watched):
        yield seen


@contextmanager
def watch_origins(key: str) -> Iterator[dict[bytes, dict[str, list[str]]]]:
    """Records for each TOSA graph what its tensors' nodes have in `meta["custom"][key]`."""
    origins: dict[bytes, dict[str, list[str]]] = {}
    latest: dict[str, str] = {}

    def origin(node: Any) -> str | None:
        found: str | None = node.meta.get("custom", {}).get(key)
        return found

    def insert_tables(real: Any, pass_: Any, module: Any) -> Any:
        # This pass alone makes nodes that say nothing of where they came from.
        curves = [n for n in module.graph.nodes if n.op == "call_function" and n in pass_.table_ops]
        marks = [origin(n) for n in curves if all(map(n.meta.get, QUANTIZED_SIDES))]
        result = real(pass_, module)
        tables = [n for n in result.graph_module.graph.nodes if "tosa.TABLE" in str(n.target)]
        for table, mark in zip(tables, marks, strict=False):
            for node in (table, *(user for user in table.users if not user.meta.get("custom"))):
                if node is table or "tosa.RESCALE" in str(node.target):
                    node.meta["custom"] = node.meta.get("custom", {}) | {key: mark}
        return result

    def run_passes(real: Any, *args: Any, **kwargs: Any) -> Any:
        module = real(*args, **kwargs)
        latest.update({node.name: mark for node in module.graph.nodes if (mark := origin(node))})
        return module

    def make_graph(real: Any, *args: Any, **kwargs: Any) -> Any:
        latest.clear()
        made = real(*args, **kwargs)
        # Equal graphs are one delegate, which then stands for several layers.
        own = origins.setdefault(bytes(made.processed_bytes), {})
        for name, mark in latest.items():
            own.setdefault(name, []).append(mark)
        return made

    with (
        _around(f"{ARM}._passes.insert_table_ops.InsertTableOpsPass.call", insert_tables),
        _around(f"{ARM}._passes.ArmPassManager.transform_to_backend_pipeline", run_passes),
        _around(f"{ARM}.tosa.backend.TOSABackend._preprocess", make_graph),
    ):
        yield origins
