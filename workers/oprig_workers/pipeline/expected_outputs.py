"""Says why `expect.outputs` differs from what the program gives. This changes no verdict."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

import numpy as np

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Output
from oprig.rules.bounds import Bounds
from oprig_simulators import SimulatorError
from oprig_workers.frontends.interface import ProgramUnderTest
from oprig_workers.judging.dumps import Diagnosis, Dump, diagnose_dump, is_varied, misfed
from oprig_workers.judging.reference import Sample
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.runners.protocol import Launch, Runner
from oprig_workers.runners.sessions import open_session, run_from_reset
from oprig_workers.tensors.arrays import Array

MOST_RERUNS = 10
MOST_SAID = 3
DESKTOP = (
    "are what the desktop interpreter gives with {}, which round otherwise than TFLite Micro and "
    "the NPU do. Leave `expect.outputs` out, and TFLite Micro gives the reference"
)


def explain_expected(
    under_test: ProgramUnderTest,
    launch: Launch,
    runner: Runner,
    sample: Sample,
    found: PartialResult,
) -> PartialResult:
    dumps = _dumps(under_test, sample, found.outputs, launch.job.tolerance)
    # Where the device differs from its TOSA graph, the fault is not in what the job expects.
    is_sound = all(
        one.kind in ("output", "bias") for one in found.findings if one.cause == "mismatch"
    )
    wrong = [n for n, dump in dumps.items() if not _passed(found.outputs[n], dump)]
    if not (wrong and is_sound):
        return PartialResult()
    fed = under_test.feed(sample.inputs)
    got = [dumps[n].got if n in dumps else array for n, array in enumerate(sample.got)]
    causes = {n: cause for n in wrong if (cause := diagnose_dump(dumps[n], got, fed))}
    if not launch.job.canonical_target.npu:
        causes = {n: one for n, one in causes.items() if one.cause != "stale_cache"}
    said = [f"the expected values of output {n} {one.message}" for n, one in causes.items()]
    if not causes:
        whole = _from_desktop(under_test, sample, dumps)
        if not (whole := whole or _from_other_inputs(under_test, launch, runner, fed, dumps)):
            return PartialResult()
        causes, said = dict.fromkeys(wrong, whole), [f"the expected values {whole.message}"]
    outputs = [
        output.model_copy(update={"explained_by": causes[n].cause}) if n in causes else output
        for n, output in enumerate(found.outputs)
    ]
    located = "; ".join(filter(None, [*said[:MOST_SAID], found.located]))
    return PartialResult(outputs=outputs, located=located)


def _passed(output: Output, dump: Dump) -> bool:
    """An output that is only biased has `passed`, and needs a wider tolerance all the same."""
    return bool(output.passed) and (output.least_atol or 0) <= dump.bounds.atol


def _dumps(
    under_test: ProgramUnderTest, sample: Sample, outputs: Sequence[Output], tolerance: Tolerance
) -> dict[int, Dump]:
    references = sample.answers.references
    if len(references) != len(sample.got):
        return {}
    return {
        n: Dump(
            _in_memory(under_test, n, got),
            _in_memory(under_test, n, reference.expected),
            Bounds.of(outputs[n], tolerance),
            reference.qparams or reference.in_lsbs,
        )
        for n, (got, reference) in enumerate(zip(sample.got, references, strict=True))
        if reference.expected is not None and reference.is_overruled and got.dtype.kind != "c"
    }


def _in_memory(under_test: ProgramUnderTest, index: int, array: Array) -> Array:
    at = under_test.judged_outputs[index]
    order = under_test.program.outputs[at].dim_order if isinstance(at, int) else ()
    return array.transpose(order) if len(order) == array.ndim else array


def _gives(under_test: ProgramUnderTest, outputs: list[Array], dumps: dict[int, Dump]) -> bool:
    read = under_test.read(outputs)
    pairs = ((dump, _in_memory(under_test, n, read[n])) for n, dump in dumps.items())
    return all(dump.is_near(array, dump.want) for dump, array in pairs)


def _from_desktop(
    under_test: ProgramUnderTest, sample: Sample, dumps: dict[int, Dump]
) -> Diagnosis | None:
    for kernels, run in under_test.on_desktop.items():
        with suppress(SimulatorError):
            if _gives(under_test, run(under_test.feed(sample.inputs)), dumps):
                return Diagnosis("desktop_kernels", DESKTOP.format(kernels))
    return None


def _from_other_inputs(
    under_test: ProgramUnderTest,
    launch: Launch,
    runner: Runner,
    fed: list[Array],
    dumps: dict[int, Dump],
) -> Diagnosis | None:
    """A saturated output is the same for many wrong inputs, so just one mistake has to fit."""
    if not is_varied(*(dump.want for dump in dumps.values())):
        return None
    qparams = [port.qparams for port in under_test.program.inputs if port]

    def fitting() -> Iterator[Diagnosis]:
        tried: list[list[Array]] = []
        with closing(open_session(runner, launch)) as session:
            for diagnosis, inputs in islice(misfed(fed, qparams), MOST_RERUNS):
                if any(all(map(np.array_equal, inputs, other)) for other in tried):
                    continue
                tried.append(inputs)
                with suppress(SimulatorError):
                    if _gives(under_test, run_from_reset(session, inputs).outputs, dumps):
                        yield diagnosis

    with suppress(SimulatorError, Stop):
        if len(found := list(fitting())) == 1:
            return found[0]
    return None
