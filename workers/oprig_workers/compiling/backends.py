"""How ExecuTorch is set up for each family of targets."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from subprocess import CalledProcessError
from typing import Any

from executorch.backends.arm.ethosu import EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, TOSAQuantizer, VgfQuantizer
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner

from oprig.hosting.exits import describe_exit
from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.targets import Family
from oprig_workers.compiling import vela
from oprig_workers.internals import private
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import Source

Sources = dict[bytes, Source]


@dataclass(frozen=True)
class Backend:
    spec: Callable[[Job], Any]
    quantizer: Callable[[Any], Any]
    partitioner: Callable[[Any], Any]
    watch: Callable[[], AbstractContextManager[Sources]]
    """Collects what each delegate's blob was made from."""


@contextmanager
def _watch_nothing() -> Iterator[Sources]:
    yield {}


@contextmanager
def _watch_model_converter() -> Iterator[Sources]:
    sources = {}

    def watched(convert: Any, tosa: bytes, *args: Any, **kwargs: Any) -> bytes:
        try:
            blob = bytes(convert(tosa, *args, **kwargs))
        except RuntimeError as error:
            if isinstance(error.__context__, CalledProcessError):
                raise _converter_failure(error.__context__) from error
            raise
        sources[blob] = Source(bytes(tosa))
        return blob

    with private.around("model converter", watched):
        yield sources


def _converter_failure(error: CalledProcessError) -> Stop:
    said = error.stderr.decode(errors="replace").strip().partition("\n")[0]
    message = f"the model converter {describe_exit(error.returncode)}"
    # These signals come from outside, as when memory runs out.
    outside = -error.returncode in (signal.SIGKILL, signal.SIGTERM)
    return Stop("lab" if outside else "compile", f"{message}: {said}" if said else message)


BACKENDS: dict[Family, Backend] = {
    "tosa": Backend(
        lambda job: TosaCompileSpec(Recipe.of(job).tosa_spec),
        TOSAQuantizer,
        TOSAPartitioner,
        _watch_nothing,
    ),
    "ethos-u": Backend(
        vela.compile_spec,
        EthosUQuantizer,
        EthosUPartitioner,
        vela.watch,
    ),
    "vgf": Backend(
        lambda job: VgfCompileSpec(Recipe.of(job).tosa_spec),
        VgfQuantizer,
        VgfPartitioner,
        _watch_model_converter,
    ),
}
