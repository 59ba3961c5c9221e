"""Every use of a name that ExecuTorch or Vela keeps to itself, apart from those for speed.

Each is looked up when it is used. Another version then fails in the one thing that needs it.
"""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

SERIALIZING = "executorch.exir._serialize._program"
BACK_END_CALLS = {
    "vela": "executorch.backends.arm.ethosu.backend.vela_compile",
    "model converter": "executorch.backends.arm.vgf.backend.vgf_compile",
}


def read_pte(data: bytes) -> Any:
    """Gives a file, with its `program` and `mutable_data`."""
    return pkgutil.resolve_name(SERIALIZING).deserialize_pte_binary(data)


def pte_file(program: Any) -> Any:
    return pkgutil.resolve_name(SERIALIZING).PTEFile(program)


def write_pte(file: Any) -> bytes:
    serialize = pkgutil.resolve_name(SERIALIZING).serialize_pte_binary
    return bytes(serialize(file, extract_delegate_segments=True))


def edge_config() -> Any:
    """As in Arm's own export: its quantized graphs are not in the strict Edge dialect."""
    return pkgutil.resolve_name("executorch.exir:EdgeCompileConfig")(_check_ir_validity=False)


def around(back_end: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Route ExecuTorch's calls of a back end through `wrapper`, which gets the real one first."""
    name = BACK_END_CALLS[back_end]
    real = pkgutil.resolve_name(name)
    return mock.patch(name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))


def is_back_end_call(function: str) -> bool:
    return any(name.endswith(f".{function}") for name in BACK_END_CALLS.values())


def configured_constants_port(board: Any) -> str:
    """Where a memory mode puts the constants, before Vela has its say."""
    return str(board._read_config(f"Memory_Mode.{board.memory_mode}", "const_mem_area", "Axi0"))


@dataclass
class Partitioning:
    ops: list[str] = field(default_factory=list)
    """Those of the graph that the partitioner was given."""
    rejected: dict[Any, str] = field(default_factory=dict)
    """Why it left each node out."""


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
