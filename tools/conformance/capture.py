"""Take the TOSA graphs, and the inputs that reach them, out of a lowered program."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from executorch.backends.arm.arm_vela import VelaCompileResult
from executorch.backends.arm.ethosu import EthosUBackend
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from tools.conformance.corpus import Array, Corpus, Delegate


@contextlib.contextmanager
def without_vela() -> Iterator[None]:
    """Make an Ethos-U delegate hold the TOSA graph that it would have given to Vela."""
    with mock.patch.object(
        EthosUBackend, "_compile_tosa_flatbuffer", lambda tosa, _spec: VelaCompileResult(tosa)
    ):
        yield


def store_delegates(
    corpus: Corpus, program: ExportedProgram, inputs: Sequence[Any]
) -> list[Delegate]:
    modules = [
        lowered
        for graph_module in program.graph_module.modules()
        if isinstance(graph_module, torch.fx.GraphModule)
        for lowered in get_lowered_backend_modules(graph_module)
    ]
    if not modules:
        return []
    spy = _InputSpy(len(modules))
    # The inputs are a bonus: a program that PyTorch cannot run still gives its graphs.
    with contextlib.suppress(Exception), torch.no_grad(), spy:
        program.graph_module(*program._graph_module_flat_inputs(copy.deepcopy(inputs), {}))

    delegates = []
    for module in modules:
        specs = {spec.key: bytes(spec.value).decode() for spec in module.compile_specs}
        delegates.append(
            Delegate(
                graph=corpus.add_graph(bytes(module.processed_bytes), spy.seen.get(id(module))),
                tosa_spec=specs["tosa_spec"],
                vela_flags=tuple(specs.get("compile_flags", "").split()),
            )
        )
    return delegates


class _AllSeen(Exception):
    """Spares running the last delegate, whose outputs nobody needs."""


class _InputSpy(TorchFunctionMode):
    def __init__(self, delegates: int) -> None:
        self.delegates = delegates
        self.seen: dict[int, list[Array]] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.ops.higher_order.executorch_call_delegate:
            module, *tensors = args
            self.seen.setdefault(id(module), [_in_memory_order(tensor) for tensor in tensors])
            if len(self.seen) == self.delegates:
                raise _AllSeen
        return func(*args, **(kwargs or {}))


def _in_memory_order(tensor: torch.Tensor) -> Array:
    flat = tensor.detach().permute(tensor.dim_order()).reshape(-1)
    return torch.empty(flat.shape, dtype=flat.dtype).copy_(flat).view(torch.uint8).numpy()
